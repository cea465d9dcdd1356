#include "support/op_cases.h"

#include <string.h>

static program_case spelled_out(const char *parameters, const char *results, const char *claims) {
    program_case given = {"", format("return %s", results), claims};
    for (char *rest = format("%s", parameters); rest;) {
        char *type = strsep(&rest, ";");
        const char *name = strsep(&type, ":"), *elements = strstr(type, " = ");
        name += strspn(name, " ");
        given.parameters = format("%s%s: '%.*s%s', ", given.parameters, name, (int)strcspn(type, "]"),
                                  type + 1, strstr(claims, format("%s.grad", name)) ? " requires_grad" : "");
        if (elements)
            given.body = format("%s\n# %s%s", given.body, name, elements);
    }
    return given;
}

static void check_case(void *context) {
    const op_case *tested = context;
    program_case given = spelled_out(tested->parameters, tested->results, tested->expected);
    const char *tangent = strstr(tested->expected, "; out0.tangent");
    if (tangent) {
        expect_case((program_case){given.parameters, given.body, tangent + 2, "x"});
        given.claims = format("%.*s", (int)(tangent - tested->expected), tested->expected);
    }
    expect_case(given);
}

void expect_op_case(const op_case *tested) {
    with_test_arena(check_case, (void *)tested);
}

static void check_refusal(void *context) {
    const op_refusal *tested = context;
    const char *fragments = format("test.fg:2:|%s", tested->fragments);
    expect_case_refused(spelled_out(tested->parameters, tested->results, fragments), tested->status);
}

void expect_op_refused(const op_refusal *tested) {
    with_test_arena(check_refusal, (void *)tested);
}
