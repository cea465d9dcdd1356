/* Memory stays flat over a long run, and running out of it is an error that loses nothing. Under
 * AddressSanitizer, each test also fails if it leaks. */
#include "runtime/memory.h"
#include "runtime/recycle.h"
#include "support/calls.h"
#include "support/models.h"
#include "support/shell.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A long run. */

BODY(scaled_sum) {
    fg_return(traced, fg_sum(fg_mul(args[0], 3)));
}

static void call_and_back_propagate(fg_function *function, fg_tensor *x) {
    fg_tensor *loss = NULL;
    if (fg_call(function, &x, 1, &loss, 1) || fg_backward(loss))
        ck_abort_msg("%s", fg_last_error());
    fg_tensor_release(loss);
}

TEST(a_million_calls_allocate_nothing) {
    enum { WARM = 3, PAIRS = 500000 };
    fg_function *function = JIT(scaled_sum, NULL);
    fg_tensor *x = LEAF_OF(1);
    for (int i = 0; i < WARM; i++)
        call_and_back_propagate(function, x);
    int64_t allocations = memory_allocation_count();
    size_t heap = mallinfo2().uordblks;
    for (int i = 0; i < PAIRS; i++)
        call_and_back_propagate(function, x);
    size_t heap_after = mallinfo2().uordblks;
    ck_assert_uint_eq(heap_after, heap);
    ck_assert_int_eq(memory_allocation_count(), allocations);
    ck_assert_double_eq(fg_tensor_item(fg_tensor_grad(x)), 3.0 * (WARM + PAIRS));
}

/* The executable memory that no file backs. */
static size_t code_bytes(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    ck_assert(maps);
    size_t total = 0;
    for (char line[BUFSIZ], *rest = NULL; fgets(line, sizeof line, maps);) {
        size_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        total += strncmp(rest, " r-x", 4) == 0 && !strpbrk(rest, "/[") ? end - start : 0;
    }
    (void)fclose(maps);
    return total;
}

static void call_with_sizes(fg_function *function, int first, int last) {
    for (int size = first; size <= last; size++) {
        fg_tensor *x = fg_tensor_new(FG_F32, FG_SHAPE(size), NULL);
        expect_success(status_of(function, &x, 1));
        fg_tensor_release(x);
    }
}

/* It reads the size, so each one is traced and compiled. */
BODY(negated) {
    fg_return(traced, fg_neg(fg_reshape(args[0], fg_proxy_size(args[0].proxy, 0))));
}

TEST(a_thousand_shapes_leave_the_heap_and_the_code_flat) {
    fg_function *function = fg_jit(negated, NULL);
    call_with_sizes(function, 1, 100);
    size_t heap = mallinfo2().uordblks, code = code_bytes();
    call_with_sizes(function, 101, 1000);
    ck_assert_uint_gt(code, 0);
    ck_assert_uint_le(code_bytes(), code);
    ck_assert_uint_le(mallinfo2().uordblks, heap + heap / 10);
    fg_function_free(function);
    ck_assert_uint_eq(code_bytes(), 0);
}

/* Running out. Each scenario tries a step again if it fails, and returns a number that depends on all of
 * them. */

static int refusals;

static bool was_refused(bool failed, int line) {
    if (failed &&
        (last_status() != FG_ERROR_MEMORY || !strstr(fg_last_error(), "out of memory") || refusals++))
        ck_abort_msg("line %d: %s", line, fg_last_error());
    return failed;
}

#define DO(step)                                                                                             \
    while (was_refused((step) != FG_OK, __LINE__))                                                           \
    (void)0
#define MAKE(made, step) DO(!((made) = (step)))

static fg_tensor *new_leaf(fg_shape sizes) {
    fg_tensor *made = NULL;
    MAKE(made, fg_tensor_new(FG_F64, sizes, NULL));
    DO(fg_tensor_set_requires_grad(fill_with_wave(made, 1), true));
    return made;
}

static double last_element(const fg_tensor *x) {
    return ((double *)fg_tensor_data(x))[fg_tensor_count(x) - 1];
}

static void release_each(fg_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        fg_tensor_release(tensors[i]);
}

/* A backward that fails may have got part of the way, so it keeps its graph and starts from no gradient. */
static fg_status find_gradient(fg_tensor *root, fg_tensor *cotangent, fg_tensor *leaf) {
    fg_tensor_set_grad(leaf, NULL);
    return fg_backward_with(
        &root, 1, &(fg_backward_options){sizeof(fg_backward_options), &cotangent, .retain_graph = true});
}

static double compile_and_back_propagate(void) {
    setenv("FULGURITE_EXECUTOR", "jit", true);
    fg_function *function = NULL;
    fg_tensor *x = new_leaf(FG_SHAPE(3)), *loss = NULL;
    MAKE(function, fg_jit(scaled_sum, NULL));
    DO(fg_call(function, &x, 1, &loss, 1));
    DO(find_gradient(loss, NULL, x));
    double outcome = last_element(loss) + last_element(fg_tensor_grad(x));
    release_each(INPUTS(x, loss));
    fg_function_free(function);
    return outcome;
}

static void cube(fg_trace *traced, const fg_tensor_proxy *args, void *context) {
    fg_return(traced, fg_pow(args[0], 3));
}

BODY(transformed) {
    fg_tensor_proxy cubes = fg_at(fg_vmap(cube, NULL, args[0]), 0);
    fg_return(traced, fg_sum(fg_at(fg_jvp(cube, NULL, cubes, cubes).derivatives, 0)));
}

static double differentiate_twice_and_forward(void) {
    fg_function *function = NULL, *sum = NULL;
    fg_tensor *x = new_leaf(FG_SHAPE(2, 3)), *y = NULL, *tangent = NULL, *slope = NULL, *total = NULL;
    MAKE(function, fg_jit(transformed, NULL));
    MAKE(sum, fg_jit(scaled_sum, NULL));
    fg_call_options forward = {sizeof forward, .tangents = &x, .result_tangents = &tangent};
    DO(fg_call_with(function, &x, 1, &y, 1, &forward));
    fg_backward_options backward = {sizeof backward, .create_graph = true, .inputs = &x, .gradients = &slope,
                                    .input_count = 1};
    DO(fg_backward_with(&y, 1, &backward));
    DO(fg_call(sum, &slope, 1, &total, 1));
    DO(find_gradient(total, NULL, x));
    double outcome = last_element(tangent) + last_element(fg_tensor_grad(x));
    release_each(INPUTS(x, y, tangent, slope, total));
    fg_function_free(function);
    fg_function_free(sum);
    return outcome;
}

BODY(second_row) {
    fg_return(traced, fg_select(args[0], 0, 1));
}

BODY(doubled_in_place) {
    fg_mul_(args[0], 2);
}

static double write_through_a_view(void) {
    fg_function *select = NULL, *twice = NULL;
    fg_tensor *x = new_leaf(FG_SHAPE(2, 3)), *copy = NULL, *row = NULL;
    MAKE(select, fg_jit(second_row, NULL));
    MAKE(twice, fg_jit(doubled_in_place, NULL));
    MAKE(copy, fg_tensor_to(x, FG_F64));
    DO(fg_call(select, &copy, 1, &row, 1));
    DO(fg_call(twice, &row, 1, NULL, 0));
    DO(find_gradient(copy, x, x));
    double outcome = last_element(copy) + last_element(fg_tensor_grad(x));
    release_each(INPUTS(x, copy, row));
    fg_function_free(select);
    fg_function_free(twice);
    return outcome;
}

typedef struct learner {
    fg_module *model, *layer;
    fg_optimizer *optimizer;
} learner;

/* An error sticks to a model, so that is built anew. */
static fg_status build_model(learner *l) {
    fg_module_free(l->model);
    fg_seed(1);
    l->model = fg_module_new(FG_F64);
    l->layer = l->model ? fg_add_linear(l->model, "layer", 3, 2) : NULL;
    return l->layer ? FG_OK : last_status();
}

BODY(train_step) {
    const learner *l = context;
    fg_optimizer_step(l->optimizer, fg_sum(fg_tanh(fg_linear_layer(l->layer, args[0]))));
}

static double train_save_and_resume(void) {
    learner l = {0};
    fg_function *step = NULL;
    fg_tensor *x = new_leaf(FG_SHAPE(2, 3));
    DO(build_model(&l));
    MAKE(l.optimizer, fg_optimizer_new(l.model, FG_ADAMW, 0.1));
    DO(fg_optimizer_add_group(l.optimizer, "*.bias"));
    MAKE(step, fg_jit(train_step, &l));
    DO(fg_call(step, &x, 1, NULL, 0));
    DO(fg_checkpoint_save("checkpoint", l.model, l.optimizer, 1));
    DO(fg_call(step, &x, 1, NULL, 0));
    DO(fg_checkpoint_load("checkpoint", l.model, l.optimizer, NULL));
    DO(fg_call(step, &x, 1, NULL, 0));
    const fg_tensor *trained = NULL;
    MAKE(trained, fg_module_get(l.model, "layer.weight"));
    double outcome = last_element(trained);
    fg_tensor_release(x);
    fg_function_free(step);
    fg_optimizer_free(l.optimizer);
    fg_module_free(l.model);
    return outcome;
}

static double quantize_save_and_load(void) {
    fg_tensor *x = new_leaf(FG_SHAPE(1, 32)), *narrow = NULL, *packed = NULL, *wide = NULL;
    fg_safetensors *saved = NULL, *loaded = NULL;
    MAKE(narrow, fg_tensor_to(x, FG_F32));
    MAKE(packed, fg_tensor_quantize(narrow, "mxfp8"));
    MAKE(saved, fg_safetensors_new());
    DO(fg_safetensors_set(saved, "x", packed));
    DO(fg_safetensors_set_metadata(saved, "key", "text"));
    DO(fg_safetensors_save(saved, "tensors"));
    MAKE(loaded, fg_safetensors_load("tensors"));
    MAKE(wide, fg_tensor_to(fg_safetensors_get(loaded, "x"), FG_F64));
    double outcome = last_element(wide);
    release_each(INPUTS(x, narrow, packed, wide));
    fg_safetensors_free(saved);
    fg_safetensors_free(loaded);
    return outcome;
}

static double inspect_and_check_gradients(void) {
    fg_function *function = NULL;
    fg_tensor *x = new_leaf(FG_SHAPE(2));
    char *page = NULL;
    MAKE(function, fg_jit(scaled_sum, NULL));
    MAKE(page, fg_inspect(function, &x, 1,
                          &(fg_inspect_options){sizeof(fg_inspect_options), .format = FG_FORMAT_HTML}));
    DO(fg_gradcheck(function, &x, 1, NULL));
    double outcome = (double)strlen(page);
    fg_text_free(page);
    fg_tensor_release(x);
    fg_function_free(function);
    return outcome;
}

BODY(apply_model) {
    fg_return(traced, fg_at(fg_onnx_apply(context, fg_to(args[0], FG_F32)), 0));
}

static double load_apply_and_save_a_model(void) {
    if (access("m.onnx", F_OK) != 0)
        write_model("m.onnx", LINEAR_GRAPH, "");
    fg_module *model = NULL;
    fg_function *function = NULL;
    fg_tensor *x = new_leaf(FG_SHAPE(1, 2)), *y = NULL;
    MAKE(model, fg_onnx_load("m.onnx"));
    MAKE(function, fg_jit(apply_model, model));
    DO(fg_call(function, &x, 1, &y, 1));
    DO(fg_onnx_save("again.onnx", model));
    double outcome = ((const float *)fg_tensor_data(y))[1];
    release_each(INPUTS(x, y));
    fg_function_free(function);
    fg_module_free(model);
    return outcome;
}

static double (*const scenarios[])(void) = {
    compile_and_back_propagate,  differentiate_twice_and_forward, write_through_a_view,
    train_save_and_resume,       quantize_save_and_load,          inspect_and_check_gradients,
    load_apply_and_save_a_model,
};

TEST_LOOP(each_allocation_may_fail_and_the_step_be_tried_again, LENGTH(scenarios)) {
    enter_scratch_folder();
    setenv("FULGURITE_EXECUTOR", "interpreter",
           true); // the JIT is slower to start, and has a scenario of its own
    double expected = scenarios[_i]();
    for (int64_t turn = 0;; turn++) {
        recycle_trim();
        refusals = 0;
        int64_t doomed = memory_allocation_count() + turn;
        memory_fail_at(doomed);
        double outcome = scenarios[_i]();
        memory_fail_at(-1);
        ck_assert_msg(outcome == expected, "%g is not %g, after: %s", outcome, expected, fg_last_error());
        if (memory_allocation_count() <= doomed) {
            ck_assert_int_gt(turn, 10);
            return;
        }
        ck_assert_msg(refusals == 1, "the failure of allocation %lld went unreported", (long long)turn);
    }
}
