/* Collectives and data-parallel steps, as rank 0 of two. The other rank is imagined: it agrees to everything,
 * and its tensors are zeros. tests/project/mpi_test.c has real ones. */
#include "runtime/distributed/transport.h"
#include "runtime/dtype.h"
#include "support/calls.h"
#include "support/shell.h"

#include <string.h>

static struct {
    int sums;          /* of floats, that were started */
    const char *fault; /* what the next sum of floats fails with */
} seen;

static const char *open_pair(int *rank, int *rank_count) {
    *rank = 0;
    *rank_count = 2;
    return NULL;
}

static const char *start(const collective *c, void **request) {
    size_t bytes = (size_t)(c->count * dtype_size(c->dtype));
    if (c->kind == COLLECTIVE_ALL_GATHER)
        memcpy((char *)c->data + bytes, c->data, bytes);
    if (c->kind == COLLECTIVE_BROADCAST && c->root == 1)
        memset(c->data, 0, bytes);
    if (c->kind != COLLECTIVE_ALL_REDUCE || !dtype_is_float(c->dtype))
        return NULL;
    seen.sums++;
    return seen.fault;
}

static const char *poll(void *request, bool *done) {
    *done = true;
    return NULL;
}

static void close_pair(void) {}

static const fg_transport PAIR = {FULGURITE_VERSION, open_pair, start, poll, close_pair};

static void leave(void *unused) {
    (void)fg_leave();
    fg_set_threads(0);
}

static void join(void) {
    memset(&seen, 0, sizeof seen);
    expect_success(fg_join(&PAIR));
    fg_set_threads(3); // joining lowered it
    at_test_end(leave, NULL);
}

static fg_function *parallel(fg_body *body, void *context, int executor) {
    return keep_function(
        fg_jit_with(body, context,
                    &(fg_jit_options){sizeof(fg_jit_options), .executor = FG_EXECUTOR_JIT + executor,
                                      .data_parallel = true}));
}

static fg_tensor_proxy loss_of(fg_tensor_proxy w, fg_tensor_proxy x) {
    return fg_sum(fg_mul(w, x));
}

BODY(descend) {
    fg_proxy_list gradients = fg_grad(loss_of(args[0].proxy, args[1].proxy), fg_tensors(args[0], args[1]));
    fg_set_grad_enabled(false);
    fg_sub_(args[0], fg_at(gradients, 0));
    fg_return(traced, fg_at(gradients, 1));
}

static void weighted_sum(fg_trace *traced, const fg_tensor_proxy *args, void *context) {
    fg_return(traced, loss_of(args[0], *(fg_tensor_proxy *)context));
}

BODY(descend_by_transform) {
    fg_derived d = fg_value_and_grad(weighted_sum, (void *)&args[1].proxy, args[0]);
    fg_set_grad_enabled(false);
    fg_return(traced, fg_clone(args[0]));
    fg_sub_(args[0], fg_at(d.derivatives, 0));
}

TEST_LOOP(the_gradient_of_a_weight_is_averaged_and_that_of_an_input_is_not, 4) {
    join();
    fg_tensor *w = LEAF_OF(10, 20);
    fg_function *step = parallel(_i / 2 ? descend_by_transform : descend, NULL, _i % 2);
    ck_assert_ptr_nonnull(strstr(tensor_text(result_of(step, INPUTS(w, LEAF_OF(2, 4)))), "[10, 20]"));
    ck_assert_ptr_nonnull(strstr(tensor_text(w), "[9, 18]"));
}

BODY(only_forward) {
    fg_return(traced, loss_of(args[0].proxy, args[1].proxy));
}

BODY(leave_grad) {
    fg_tensor_proxy loss = loss_of(args[0].proxy, args[1].proxy);
    fg_set_grad(args[0], fg_at(fg_grad(loss, args[0]), 0));
    fg_return(traced, loss);
}

TEST_LOOP(a_gradient_that_is_left_in_grad_is_averaged, 3) {
    join();
    fg_tensor *w = LEAF_OF(10, 20),
              *loss = result_of(parallel(_i ? only_forward : leave_grad, NULL, 0), INPUTS(w, REALS(2, 4)));
    if (_i)
        expect_success(fg_backward_with(
            &loss, 1, &(fg_backward_options){sizeof(fg_backward_options), .create_graph = _i == 2}));
    ck_assert_ptr_nonnull(strstr(tensor_text(fg_tensor_grad(w)), "[1, 2]"));
    expect_success(fg_tensor_set_grad(w, NULL));
}

BODY(return_gradient) {
    fg_return(traced, fg_at(fg_grad(loss_of(args[0].proxy, args[1].proxy), args[0]), 0));
}

TEST(a_step_with_no_gradient_to_average_is_refused) {
    expect_failure(status_of(parallel(return_gradient, NULL, 0), INPUTS(LEAF_OF(1), REALS(2))),
                   FG_ERROR_AUTOGRAD, "distributed_test.c|data parallel|all_reduce");
}

TEST(a_function_is_traced_again_in_a_job) {
    fg_function *step = parallel(descend, NULL, 0);
    fg_tensor *w = LEAF_OF(10), *x = LEAF_OF(2);
    result_of(step, INPUTS(w, x));
    join();
    const char *log = collect_log();
    result_of(step, INPUTS(w, x));
    ck_assert_double_eq(fg_tensor_item(w), 10 - 2 - 1);
    expect_fragments(log, "there are 2 ranks, not 1");
    expect_failure(fg_join(&PAIR), FG_ERROR_ARGUMENT, "already");
}

TEST(joining_and_leaving_refuse_misuse) {
    expect_failure(fg_leave(), FG_ERROR_ARGUMENT, "in no job");
    expect_failure(fg_join(NULL), FG_ERROR_ARGUMENT, "transport");
    expect_failure(fg_join(&(fg_transport){"0.0.0"}), FG_ERROR_UNSUPPORTED, "0.0.0");
}

TEST_LOOP(a_call_changes_nothing_if_the_transport_fails, 2) {
    join();
    seen.fault = "the cable is out";
    fg_tensor *w = LEAF_OF(10);
    for (int call = 0; call < 2; call++)
        expect_failure(status_of(parallel(descend, NULL, _i), INPUTS(w, LEAF_OF(2))), FG_ERROR_DISTRIBUTED,
                       seen.fault);
    ck_assert_double_eq(fg_tensor_item(w), 10);
}

TEST(a_module_takes_the_tensors_of_the_root) {
    join();
    fg_module *model = keep_module(fg_module_new(FG_F64));
    expect_success(fg_init_uniform(fg_add_parameter(model, "w", FG_SHAPE()), 3, 3));
    for (int root = 0; root < 2; root++) {
        expect_success(fg_module_broadcast(model, root));
        ck_assert_double_eq(fg_tensor_item(fg_module_get(model, "w")), root ? 0 : 3);
    }
    expect_failure(fg_module_broadcast(model, 2), FG_ERROR_ARGUMENT, "no rank 2 in a job of 2");
}

enum { LAYERS = 3 };

typedef struct network {
    fg_module *layers[LAYERS];
    fg_optimizer *sgd;
} network;

BODY(train) {
    const network *net = context;
    fg_tensor_proxy x = args[0].proxy;
    for (int i = 0; i < LAYERS; i++)
        x = fg_tanh(fg_linear_layer(net->layers[i], x));
    fg_optimizer_step(net->sgd, fg_mean(x));
    fg_return(traced, fg_all_reduce(fg_mean(x), "mean"));
}

TEST(buckets_start_while_backward_goes_on) {
    join();
    fg_module *model = keep_module(fg_module_new(FG_F64));
    network net;
    for (int i = 0; i < LAYERS; i++)
        net.layers[i] = fg_add_linear(model, (char[]){(char)('a' + i), 0}, 96, 96);
    net.sgd = keep_optimizer(fg_optimizer_new(model, FG_SGD, 0.1));
    fg_function *step = parallel(train, &net, 0);
    fg_tensor *x = sample_tensor(FG_SHAPE(8, 96), false);
    result_of(step, INPUTS(x));
    ck_assert_int_eq(seen.sums, LAYERS + 1); // each weight fills one, and the first bias comes after them

    char *printed =
        fg_inspect(step, INPUTS(x), &(fg_inspect_options){sizeof(fg_inspect_options), "simplified"});
    const char *first = strstr(printed, "bucket0 = collective_start"),
               *wait = strstr(printed, "collective_wait");
    ck_assert(first && strstr(first, "contract(") && strstr(first, "contract(") < wait);
    ck_assert_int_eq(count_occurrences(wait, "contract("), 0);
    fg_text_free(printed);
}

TEST(every_stage_of_a_program_with_collectives_runs) {
    join();
    const char *program = "def f(x: 'f32[2] requires_grad'):\n"
                          "    y = reduce_scatter(all_gather(all_reduce(x * x, 'mean')))\n"
                          "    dx, = grad(sum(y), [x])\n"
                          "    return detach(y), dx\n";
    for (int i = 0; fg_stage_name(i); i++) {
        const char *printed = stage_text(program, fg_stage_name(i));
        expect_close(expect_executors_agree(printed, (test_run){0}), run_text(program, (test_run){0}));
    }
}

TEST(alone_a_rank_gets_its_own_tensor) {
    expect_outputs(
        expect_executors_agree(
            "def f(x: 'f32[2]'):\n    # x = [1, 2]\n"
            "    return reduce_scatter(all_gather(broadcast_from(all_reduce(x, 'max'))), op='mean')\n",
            (test_run){0}),
        "out0 = [1, 2]");
}

static const struct {
    const char *body;
    fg_status status;
    const char *message;
} REFUSALS[] = {
    {"all_reduce(x, 'median')", FG_ERROR_ARGUMENT, "test.fg:2|one of sum, mean, max, min|median"},
    {"all_reduce(to(x, i64), 'mean')", FG_ERROR_DTYPE, "needs floats"},
    {"reduce_scatter(x)", FG_ERROR_SHAPE, "f32[3] does not divide among 2 ranks"},
    {"broadcast_from(x, -1)", FG_ERROR_ARGUMENT, "no rank -1"},
    {"all_gather(x, 1)", FG_ERROR_SHAPE, "dim"},
    {"exchange(x, 'all_reduce', 0, 3)", FG_ERROR_DISTRIBUTED, "traced for 3 ranks"},
    {"collective_start(literal([0, 7, 9, 0, 2], i64), x, 'all_reduce', 0)", FG_ERROR_ARGUMENT,
     "describes the operand"},
    {"collective_start(literal([0, 7, 3, 0, 2], i64), x, 'all_reduce', 0)", FG_ERROR_ARGUMENT,
     "one collective_wait"},
};

static void check_refusal(void *context) {
    int row = *(int *)context;
    expect_refusal(format("def f(x: 'f32[3]'):\n    return %s\n", REFUSALS[row].body), (test_run){0},
                   REFUSALS[row].status, REFUSALS[row].message);
}

TEST_LOOP(misuse_is_refused, LENGTH(REFUSALS)) {
    join();
    with_test_arena(check_refusal, &_i);
}

/* Loops. */

TEST_LOOP(a_loop_is_refused_if_ranks_would_have_to_take_its_steps_together, 2) {
    join();
    test_run how = {FG_EXECUTOR_JIT + _i};
    expect_refusal("def f(x: 'f32[3]'):\n    def body(x):\n        return all_reduce(x)\n"
                   "    return scan(body, [x], length=2)\n",
                   how, FG_ERROR_UNSUPPORTED, "test.fg:3|inside a loop");
    expect_refusal("def f(x: 'f32[3]'):\n    def body(x):\n        return sin(x)\n"
                   "    return scan(body, [all_reduce(x)], length=2)\n",
                   how, FG_ERROR_UNSUPPORTED, "test.fg:4|cannot depend");
}

TEST_LOOP(a_rank_whose_loop_fails_a_check_still_takes_part_in_the_collectives, 2) {
    join();
    expect_refusal("def f(x: 'f32[3]'):\n    def always(x):\n        return ge(sum(x * x), 0)\n"
                   "    def turn(x):\n        return sin(x)\n"
                   "    def many_turns(x):\n        return while_loop(always, turn, [x], max_steps=5)\n"
                   "    y, = scan(many_turns, [x], length=3)\n    y, = while_loop(always, turn, [y])\n"
                   "    check(lt(y, -9), 'a later check')\n    return all_reduce(y)\n",
                   (test_run){FG_EXECUTOR_JIT + _i}, FG_ERROR_CHECK, "test.fg:7|max_steps=5");
    ck_assert_int_eq(seen.sums, 1);
}

TEST(a_gradient_inside_a_loop_is_refused_since_it_cannot_be_averaged) {
    enter_scratch_folder();
    write_file("step.fg",
               "def step(w: 'f32[3] requires_grad'):\n    def learn():\n"
               "        dw, = grad(sum(w * w), [w])\n        with no_grad():\n            sub_(w, dw)\n"
               "        return dw\n    return scan(learn, [], length=2)\n");
    expect_fragments(fulgurite("trace step.fg --ranks 2").errors, "step.fg:3|inside a loop");
}

TEST(the_command_prints_a_step_for_any_number_of_ranks) {
    enter_scratch_folder();
    write_file("step.fg", "def step(w: 'f32[3] requires_grad'):\n    dw, = grad(sum(w * w), [w])\n"
                          "    with no_grad():\n        sub_(w, dw)\n    return all_gather(dw)\n");
    expect_fragments(fulgurite("trace step.fg --ranks 8").output, "all_reduce(|\"mean\"|f32[24]");
}

TEST(a_printed_backward_averages_its_gradients) {
    enter_scratch_folder();
    write_file("loss.fg", "def loss(w: 'f32[3] requires_grad'):\n    return sum(w * w)\n");
    expect_fragments(fulgurite("trace loss.fg --ranks 2 --backward").output, "exchange(|\"all_reduce\"");
}
