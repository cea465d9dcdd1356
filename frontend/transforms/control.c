/* Loops and branches from C. Each of the op's functions runs once, on placeholders. */
#include "trace/control.h"
#include "frontend/transforms/subfunction.h"

enum { MOST_BODIES = 2 };

typedef struct application {
    const char *name;
    const fg_arg *given;
    int count;
    op_args args;
    traced_body bodies[MOST_BODIES];
    int body_count;
    fg_proxy_list made;

    /* The function that is being traced. */
    traced_body *body;
    int first_node;
    const fg_tensor_proxy *arguments;
    values results;
} application;

/* The functions have places among the op's parameters, so the other arguments are bound by keyword. */
static void bind_arguments(void *context) {
    application *a = context;
    const op *row = a->name ? op_find(a->name) : NULL;
    REQUIRE(row && control_op_of(row) < CONTROL_LOOP, FG_ERROR_ARGUMENT,
            "the name must be scan, while_loop, cond or checkpoint");
    schema parameters = op_schema(row);
    arg *given = args_of(a->given, a->count), *args = NEW(arg, a->count + MOST_BODIES), *bound = NULL;
    int count = 0, next = 0;
    for (const schema_parameter *p = parameters.at; p < parameters.at + parameters.count; p++) {
        if (p->type == TYPE_TRACE) {
            a->bodies[a->body_count++].name = p->name;
            args[count++] = arg_keyword(p->name, arg_trace(NULL));
        } else if (next < a->count && !given[next].keyword && !p->keyword_only) {
            args[count++] = arg_keyword(p->name, given[next++]);
        }
    }
    for (; next < a->count; next++) {
        REQUIRE(given[next].keyword, FG_ERROR_ARGUMENT, "it has no place for argument %d", next + 1);
        args[count++] = given[next];
    }
    row = op_bind(a->name, args, count, &bound);
    a->args = (op_args){row, bound};
}

static void begin_body(void *context) {
    application *a = context;
    a->first_node = nested_begin();
    a->body->placeholders = body_placeholders(a->args);
    a->arguments = proxy_array(a->body->placeholders);
}

static void end_body(void *context) {
    application *a = context;
    a->body->ops = nested_end(a->first_node, a->results);
}

static void record(void *context) {
    application *a = context;
    a->made = proxies_of(apply_with_bodies(a->args, a->bodies));
}

fg_proxy_list fg_apply_control(fg_location where, const char *name, fg_subfunction *first,
                               fg_subfunction *second, void *context, const fg_arg *args, int count) {
    application a = {name, args, count};
    fg_subfunction *functions[MOST_BODIES] = {first, second};
    capture_step(where, name, bind_arguments, &a);
    for (int i = 0; i < a.body_count && i < MOST_BODIES; i++) {
        a.body = &a.bodies[i];
        if (!capture_step(where, name, begin_body, &a))
            break;
        fg_dtype autocast = fg_autocast();
        a.results = run_body(where, name, functions[i], a.arguments, context);
        fg_set_autocast(autocast);
        capture_step(where, name, end_body, &a);
    }
    capture_step(where, name, record, &a);
    return a.made;
}
