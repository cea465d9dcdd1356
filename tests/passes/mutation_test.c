/* Views and writes: what they leave in memory, what gradients they give, and which are refused. */
#include "support/calls.h"
#include "support/cases.h"

#define X "x: 'f32[4]'"
#define SQUARE "x: 'f32[2, 2]'"
#define LEAF "x: 'f32[4] requires_grad'"
#define W ", w: 'f32[2] requires_grad'"

static const program_case cases[] = {
    // Writes go through any chain of views, and every other view sees them.
    {"x: 'f32[2, 3]'", "row = select(x, 0, 1)\nmul_(slice(select(t(x), 1, 1), 0, 0, 3, 2), 10)\nreturn row",
     "x = [1, 2, 3, 40, 5, 60]; out0 = [40, 5, 60]"},
    {X, "zero_(narrow(diagonal(view(x, [2, 2])), 0, 1, 1))\nreturn x + 0", "out0 = [1, 2, 3, 0]"},
    {X, "add_(select(expand(x, [3, 4]), 0, 2), 1)\nreturn x * 1", "x = [2, 3, 4, 5]"},
    {X, "a, b = chunk(x, 2)\ncopy_(a, b)\nneg_(b)\nreturn a", "x = [3, 4, -3, -4]; out0 = [3, 4]"},

    // Strides decide what is a view.
    {SQUARE, "zero_(reshape(t(x), [4]))\nzero_(contiguous(t(x)))\nzero_(x * 1)\nreturn x",
     "out0 = [1, 2, 3, 4]"},
    {"x: 'f32[2, 2] strides=[1, 2]'", "zero_(narrow(reshape(t(x), [4]), 0, 0, 2))\nreturn x",
     "x = [0, 2, 0, 4]"},
    {"x: 'f32[2, 2] strides=[6, 2]'", "add_(x, 1)\nreturn sum(x)", "x = [2, 3, 4, 5]; out0 = 14"},
    {"x: 'f32[2, 2] strides=[0, 1]'", "# x = [1, 2, 1, 2]\nadd_(select(x, 0, 0), 1)\nreturn x * 1",
     "out0 = [2, 3, 2, 3]"},
    {"x: 'f32[2, 2] requires_grad non_leaf strides=[0, 1]'", "# x = [1, 2, 1, 2]\nreturn x * x",
     "out0 = [1, 4, 1, 4]; x.grad = [4, 8, 0, 0]"},

    // No read moves past a write.
    {X, "copy_(x, flip(x, [0]))\nreturn x", "x = [4, 3, 2, 1]"},
    {SQUARE, "add_(x, t(x) * 1)\nreturn x", "x = [2, 5, 5, 8]"},
    {X, "copy_(narrow(x, 0, 1, 3), clone(narrow(x, 0, 0, 3)))\nreturn x", "x = [1, 1, 2, 3]"},
    {X, "a = x * 2\nadd_(x, 1)\nreturn a, x * 2", "out0 = [2, 4, 6, 8]; out1 = [4, 6, 8, 10]"},
    {"x: 'f32[2]', w: 'f32[2]'", "old = clone(x)\ncopy_(x, w)\ncopy_(w, old)\nreturn old",
     "x = [10, 20]; w = [1, 2]; out0 = [1, 2]"},

    // One tensor under two names.
    {X ", y: 'f32[4] alias=x'", "add_(x, 1)\nreturn y * 1", "out0 = [2, 3, 4, 5]"},
    {LEAF ", y: 'f32[4] alias=x'", "return x * y", "x.grad = [2, 4, 6, 8]"},

    // Gradients through writes.
    {LEAF W, "y = x * x\nmul_(narrow(y, 0, 1, 2), w)\nreturn y", "x.grad = [2, 40, 120, 8]; w.grad = [4, 9]"},
    {LEAF, "y = x * 2\nzero_(y)\nreturn y", "out0.requires_grad is true; x.grad = [0, 0, 0, 0]"},
    {X W, "old = narrow(x, 0, 0, 3)\ncopy_(narrow(x, 0, 2, 2), w)\nreturn old",
     "out0 = [1, 2, 10]; out0.requires_grad is true; w.grad = [1, 0]"},
    {"x: 'f32[2] requires_grad non_leaf'" W, "mul_(x, w)\nreturn x", "x.grad = [10, 20]; w.grad = [1, 2]"},

    // A value that backward needs survives being overwritten.
    {"x: 'f32[2]'" W, "y = x * w\nzero_(x)\nreturn y", "x = [0, 0]; w.grad = [1, 2]"},

    // Writes that autograd does not see change a leaf's value, and not its identity.
    {LEAF, "a = x * x\nwith no_grad():\n  add_(x, 1)\nreturn a + x * x, x",
     "x.grad = [7, 11, 15, 19]; out1.is_leaf is true"},
    {LEAF, "mul_(detach(x), 2)\nreturn x * x", "x = [2, 4, 6, 8]; x.grad = [4, 8, 12, 16]"},

    // Tangents through writes. A view that becomes a leaf still shares its base's.
    {X, "v = requires_grad_(narrow(x, 0, 0, 2))\nmul_(x, 3)\nreturn v", "out0.tangent = [3, 3]", "x"},
    {X, "v = requires_grad_(narrow(x, 0, 0, 2))\nwith no_grad():\n  mul_(v, 3)\nreturn x",
     "out0.tangent = [3, 3, 1, 1]", "x"},
    {X ", w: 'f32[2]'", "mul_(narrow(x, 0, 1, 2), w)\nreturn x", "out0.tangent = [1, 12, 23, 1]", "x,w"},
    {X ", w: 'f32[2]'", "y = zeros([2, 2])\ncopy_(diagonal(y), w)\nreturn y, x",
     "out0.tangent = [1, 0, 0, 1]; out1.tangent is absent", "w"},
};

TEST_LOOP(writes_and_their_derivatives_are_right, LENGTH(cases)) {
    expect_case(cases[_i]);
}

static const struct {
    fg_status status;
    program_case program;
} refused[] = {
    {FG_ERROR_AUTOGRAD, {LEAF, "y = x * 2\nadd_(x, 1)\nreturn y", ":3:|add_|leaf|`x`"}},
    {FG_ERROR_AUTOGRAD, {LEAF, "zero_(select(view(x, [2, 2]), 0, 0))\nreturn x", ":2:|a view of a leaf|`x`"}},
    {FG_ERROR_AUTOGRAD, {X, "y = ones([2], requires_grad=True)\nneg_(y)\nreturn x", ":3:|`y`|line 2"}},
    {FG_ERROR_AUTOGRAD, {LEAF ", y: 'f32[4] alias=x'", "neg_(y)\nreturn x", ":2:|leaf"}},
    {FG_ERROR_AUTOGRAD, {LEAF, "a, b = chunk(x * 2, 2)\nneg_(a)\nreturn b", ":3:|several views|chunk"}},
    {FG_ERROR_AUTOGRAD,
     {LEAF, "y = x * 2\nwith no_grad():\n  v = view(y, [4])\nneg_(v)\nreturn y",
      ":5:|under no_grad on line 4"}},
    {FG_ERROR_AUTOGRAD,
     {LEAF, "y = x * 2\na, b = chunk(y, 2)\nneg_(y)\nreturn grad(sum(y), [a])", ":5:|written on line 4"}},
    {FG_ERROR_SHAPE, {X, "add_(expand(x, [2, 4]), 1)\nreturn x", ":2:|expanded"}},
    {FG_ERROR_SHAPE, {X, "add_(narrow(x, 0, 1, 3), narrow(x, 0, 0, 3))\nreturn x", ":2:|overlaps"}},
    {FG_ERROR_SHAPE, {SQUARE, "return view(t(x), [4])", ":2:|use reshape"}},
};

TEST_LOOP(a_write_that_pytorch_refuses_is_refused, LENGTH(refused)) {
    expect_case_refused(refused[_i].program, refused[_i].status);
}

/* Aliasing among real tensors. */

static fg_tensor *counting(void) {
    return keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(4), (float[]){1, 2, 3, 4}));
}

static fg_tensor *pair_at(fg_tensor *base, int64_t offset, int64_t stride) {
    return keep_tensor(fg_tensor_as_strided(base, FG_SHAPE(2), &stride, offset));
}

static void expect_floats(const fg_tensor *tensor, const float *expected) {
    float got[4];
    size_t bytes = (size_t)fg_tensor_count(tensor) * sizeof *got;
    expect_success(fg_tensor_read(tensor, got, bytes));
    for (int i = 0; i < fg_tensor_count(tensor); i++)
        ck_assert_float_eq(got[i], expected[i]);
}

static void write_both(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_mul_(args[0], 10);
    fg_return(trace, fg_clone(args[1]));
    fg_add_(args[1], 1);
}

TEST(one_function_follows_every_way_in_which_its_inputs_overlap) {
    static const struct {
        int64_t offsets[2], stride;
        float seen[2], left[4];
    } layouts[] = {
        {{0, 2}, 1, {3, 4}, {10, 20, 4, 5}},  {{0, 1}, 1, {20, 3}, {10, 21, 4, 4}},
        {{1, 0}, 1, {1, 20}, {2, 21, 30, 4}}, {{0, 0}, 1, {10, 20}, {11, 21, 3, 4}},
        {{0, 1}, 2, {2, 4}, {10, 3, 30, 5}},  {{0, 2}, 1, {3, 4}, {10, 20, 4, 5}},
    };
    fg_function *function = keep_function(fg_jit(write_both, NULL));
    for (int i = 0; i < LENGTH(layouts); i++) {
        fg_tensor *base = counting(), *a = pair_at(base, layouts[i].offsets[0], layouts[i].stride),
                  *b = pair_at(base, layouts[i].offsets[1], layouts[i].stride);
        expect_floats(call_function(function, INPUTS(a, b))[0], layouts[i].seen);
        expect_floats(base, layouts[i].left);
    }
}

static void return_aliases(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy doubled = fg_mul(args[0], 2);
    fg_return(trace, args[0].proxy);
    fg_return(trace, fg_narrow(args[0], 0, 2, 2));
    fg_return(trace, doubled);
    fg_return(trace, fg_slice(doubled, 0, 1, 4, 2));
    fg_return(trace, fg_mul(args[0], 2));
}

TEST(results_share_memory_exactly_where_they_are_views) {
    fg_tensor *x = counting();
    fg_tensor **results = call_function(keep_function(fg_jit(return_aliases, NULL)), INPUTS(x));
    ck_assert_ptr_eq(results[0], x);
    expect_success(fg_tensor_write(results[1], (float[]){7, 8}, 2 * sizeof(float)));
    expect_success(fg_tensor_write(results[3], (float[]){0, 0}, 2 * sizeof(float)));
    expect_floats(x, (float[]){1, 2, 7, 8});
    expect_floats(results[2], (float[]){2, 0, 6, 0});
    expect_floats(results[4], (float[]){2, 4, 6, 8});
}

TEST(a_later_check_of_the_inputs_leaves_a_write_in_place) {
    const char *program_text = "def f(x: \"f32[256, 256]\", i: \"i64[8]\", table: \"f32[10, 4]\"):\n"
                               "    mul_(x, x)\n"
                               "    return embedding(i, table)\n";
    ck_assert_int_eq(count_occurrences(stage_text(program_text, "fused"), "copy "), 0);
    expect_executors_agree(program_text, (test_run){0});
}
