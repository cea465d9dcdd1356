/* What the public headers let a program say, in C and in C++. */
#include "support/calls.h"
#include "support/shell.h"

#define INCLUDES " -Wall -Wextra -Wno-unused-parameter -Werror -I'" FULGURITE_SOURCE_DIR "/include' "

static outcome compile_body(bool cxx, const char *statement) {
    enter_scratch_folder();
    write_file("statement", statement);
    write_file("body", "#include <fulgurite/fulgurite.h>\n"
                       "void body(fg_runtime_tensor_proxy x, fg_tensor *weight, fg_module *layer) {\n"
                       "#include \"statement\"\n"
                       "}\n");
    return shell("%s" INCLUDES "-fsyntax-only body", cxx ? "'" FULGURITE_CXX_COMPILER "' -std=c++17 -x c++"
                                                         : "'" FULGURITE_C_COMPILER "' -std=c11 -x c");
}

/* Each refused statement differs from an accepted one only in its mistake. */
static const struct {
    const char *accepted, *refused;
} pairs[] = {
    {"(void)x.requires_grad;", "(void)x.proxy.requires_grad;"},
    {"(void)x.is_leaf;", "(void)fg_relu(x).is_leaf;"},
    {"(void)x.strides;", "(void)x.proxy.strides;"},
    {"fg_tensor_requires_grad(weight);", "fg_tensor_requires_grad(x.proxy);"},
    {"fg_relu(fg_add(x, 1));", "fg_relu(fg_add_(x, 1));"},
    {"fg_mul(x, &weight);", "fg_mul(x, weight);"},
};

TEST_LOOP(a_mistake_does_not_compile, 2 * LENGTH(pairs)) {
    outcome accepted = compile_body(_i % 2, pairs[_i / 2].accepted);
    ck_assert_msg(accepted.status == 0, "%.2000s", accepted.errors);
    ck_assert_int_eq(compile_body(_i % 2, pairs[_i / 2].refused).status, 1);
}

TEST_LOOP(every_form_of_argument_compiles, 2) {
    outcome compiled = compile_body(
        _i,
        "fg_tensor_proxy y = fg_sum(fg_cat(fg_tensors(x, x.proxy)), fg_ints(0, 1), fg_kw(keepdim, true));\n"
        "y = fg_to(fg_view(fg_clamp(y, fg_none, 0.5f), FG_SHAPE(2, sizeof y)), FG_F64);\n"
        "y = fg_gelu(fg_stack(fg_unbind(y)), fg_kw(approximate, \"tanh\"));\n"
        "y = fg_conv_layer(layer, fg_at(fg_lstm_layer(layer, y, fg_none, fg_none), 0), fg_kw(stride, 2));\n"
        "fg_module_backward(layer, fg_mul(y, fg_module_capture(layer, \"weight\")));\n"
        "fg_optimizer_step(fg_optimizer_new(layer, FG_SGD, 1), fg_module_clip_grads(layer, 1));\n");
    ck_assert_msg(compiled.status == 0, "%.2000s", compiled.errors);
}
