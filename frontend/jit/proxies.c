/* The public functions of fulgurite/trace.h. Each is a step of the capture in progress: it packs its
 * arguments and its result into a struct, and the result stays poison unless the step succeeds. */
#include "frontend/jit/capture.h"
#include "trace/measure.h"

#include "trace/op.h"

static const fg_location NOWHERE = {0};

static value *tensor_of(fg_tensor_proxy proxy) {
    value *x = value_of(proxy);
    REQUIRE(x, FG_ERROR_ARGUMENT, "expected a tensor, but the proxy is None");
    return x;
}

/* Ops. */

typedef struct application {
    const fg_arg *args;
    int count;
    fg_proxy_list results;
} application;

static void apply_step(void *context) {
    application *call = context;
    REQUIRE(current_origin.op, FG_ERROR_ARGUMENT, "fg_apply: `name` is NULL");
    call->results = proxies_of(apply_named(current_origin.op, args_of(call->args, call->count), call->count));
}

fg_proxy_list fg_apply(fg_location where, const char *name, const fg_arg *args, int count) {
    application call = {.args = args, .count = count};
    capture_step(where, name, apply_step, &call);
    return call.results;
}

typedef struct selection {
    fg_proxy_list list;
    int index;
    bool only;
    fg_tensor_proxy item;
} selection;

static void select_step(void *context) {
    selection *choice = context;
    fg_proxy_list list = choice->list;
    REQUIRE(!choice->only || list.count == 1, FG_ERROR_ARGUMENT,
            "with these arguments the op has %d results, where one is expected; use its list form, such as "
            "fg_max_with_indices, and take one with fg_at",
            list.count);
    REQUIRE(choice->index >= 0 && choice->index < list.count, FG_ERROR_ARGUMENT,
            "there is no result %d in a list of %d", choice->index, list.count);
    fg_tensor_proxy item = {list.trace_serial, list.first + choice->index};
    choice->item = value_of(item) ? item : proxy_of(NULL);
}

fg_tensor_proxy fg_proxy_at(fg_location where, fg_proxy_list list, int index) {
    selection choice = {.list = list, .index = index, .item = POISON};
    capture_step(where, "fg_at", select_step, &choice);
    return choice.item;
}

fg_tensor_proxy fg_proxy_only(fg_location where, fg_proxy_list list) {
    selection choice = {.list = list, .only = true, .item = POISON};
    capture_step(where, NULL, select_step, &choice);
    return choice.item;
}

/* Lists. */

typedef struct listing {
    fg_arg_kind item_kind; /* FG_ARG_INT or FG_ARG_PROXY for bare items; else they are fg_args */
    const void *items;
    int count;
    fg_arg list;
} listing;

static arg item_of(const listing *job, int index) {
    if (job->item_kind == FG_ARG_INT)
        return arg_int(((const int64_t *)job->items)[index]);
    if (job->item_kind == FG_ARG_PROXY)
        return arg_tensor(value_of(((const fg_tensor_proxy *)job->items)[index]));
    return arg_of((const fg_arg *)job->items + index);
}

static void list_step(void *context) {
    listing *job = context;
    REQUIRE(job->count >= 0 && (job->items || !job->count), FG_ERROR_ARGUMENT,
            "the items are NULL, or their count is out of range");
    arg *items = NEW(arg, job->count);
    for (int i = 0; i < job->count; i++)
        items[i] = item_of(job, i);
    arg list = arg_list(items, job->count);
    fg_trace *state = current_capture();
    PUSH(state->lists, list);
    job->list.as.list.trace_serial = state->serial;
    job->list.as.list.index = state->lists.count - 1;
}

static fg_arg make_list(const char *function, fg_arg_kind item_kind, const void *items, int count) {
    listing job = {item_kind, items, count, fg_arg_of_kind(FG_ARG_LIST)};
    capture_step(NOWHERE, function, list_step, &job);
    return job.list;
}

fg_arg fg_arg_list(const fg_arg *items, int count) {
    return make_list(__func__, FG_ARG_NONE, items, count);
}

fg_arg fg_int_list(const int64_t *items, int count) {
    return make_list(__func__, FG_ARG_INT, items, count);
}

fg_arg fg_tensor_list(const fg_tensor_proxy *items, int count) {
    return make_list(__func__, FG_ARG_PROXY, items, count);
}

/* Looking at a proxy. */

typedef struct lookup {
    fg_tensor_proxy proxy;
    const char *new_name;
    const value *found;
} lookup;

static void lookup_step(void *context) {
    lookup *job = context;
    value *x = tensor_of(job->proxy);
    if (job->new_name)
        x->name = format("%s", job->new_name);
    job->found = x;
}

static const value poison = {.dtype = FG_F32};

static const value *look_up(const char *function, fg_tensor_proxy proxy, const char *new_name) {
    lookup job = {proxy, new_name, &poison};
    capture_step(NOWHERE, function, lookup_step, &job);
    return job.found;
}

fg_dtype fg_proxy_dtype(fg_tensor_proxy x) {
    return look_up(__func__, x, NULL)->dtype;
}

static void fix_step(void *sizes) {
    shape_fixed(*(shape *)sizes);
}

/* If one is named, the trace fails here, and is made again with that size fixed. */
static bool are_fixed(const char *function, shape sizes) {
    return !shape_has_names(sizes) || capture_step(NOWHERE, function, fix_step, &sizes);
}

/* The rest of a failed trace's body still runs, and the sizes that it expects are the safest to give it. */
static shape as_in_this_call(shape sizes) {
    return shape_has_names(sizes) ? shape_at(sizes, current_capture()->recording->sizes->typical) : sizes;
}

fg_shape fg_proxy_shape(fg_tensor_proxy x) {
    const value *found = look_up(__func__, x, NULL);
    if (!are_fixed(__func__, found->shape))
        return shape_to_public(as_in_this_call(found->shape));
    fg_shape sizes = shape_to_public(found == &poison ? shape_filled(MAX_RANK, 1) : found->shape);
    sizes.rank = found->shape.rank;
    return sizes;
}

static int64_t size_of_dim(const char *function, fg_tensor_proxy x, int dim) {
    const value *found = look_up(function, x, NULL);
    int rank = found->shape.rank;
    if (dim >= -rank && dim < rank)
        return found->shape.at[dim < 0 ? dim + rank : dim];
    if (found != &poison)
        capture_fail(function, FG_ERROR_SHAPE, "a %s has no dim %d",
                     describe_type(found->dtype, (shape[]){as_in_this_call(found->shape)}).at, dim);
    return 1;
}

int64_t fg_proxy_size(fg_tensor_proxy x, int dim) {
    shape size = SHAPE(size_of_dim(__func__, x, dim));
    return are_fixed(__func__, size) ? size.at[0] : as_in_this_call(size).at[0];
}

/* Sizes that may be named. */

static fg_arg size_arg(int64_t size) {
    return (fg_arg){FG_ARG_SIZE, .as.integer = size};
}

fg_arg fg_size_of(fg_tensor_proxy x, int dim) {
    return size_arg(size_of_dim(__func__, x, dim));
}

fg_arg fg_sizes_of(fg_tensor_proxy x) {
    const value *found = look_up(__func__, x, NULL);
    return make_list(__func__, FG_ARG_INT, found->shape.at, found->shape.rank);
}

typedef struct computation {
    fg_arg a, b;
    char operation;
    int64_t result;
} computation;

static void compute_step(void *context) {
    computation *job = context;
    arg a = arg_of(&job->a), b = arg_of(&job->b);
    REQUIRE(a.kind == ARG_INT && b.kind == ARG_INT, FG_ERROR_ARGUMENT,
            "both operands must be sizes or integers");
    job->result = size_operate(a.integer, job->operation, b.integer);
}

fg_arg fg_size_compute(fg_arg a, char operation, fg_arg b) {
    computation job = {a, b, operation, 1};
    capture_step(NOWHERE, __func__, compute_step, &job);
    return size_arg(job.result);
}

typedef struct measurement {
    fg_arg count, at_most;
    int64_t size;
} measurement;

static void measure_step(void *context) {
    measurement *job = context;
    value *count = arg_of(&job->count).tensor;
    arg limit = arg_of(&job->at_most);
    REQUIRE(count && limit.kind == ARG_INT, FG_ERROR_ARGUMENT, "it takes a tensor, and a size or an integer");
    job->size = ir_measure(count, limit.integer);
}

fg_arg fg_size_measure(fg_location where, fg_arg count, fg_arg at_most) {
    measurement job = {count, at_most, 1};
    capture_step(where, "measure", measure_step, &job);
    return size_arg(job.size);
}

fg_tensor_proxy fg_named(const char *name, fg_tensor_proxy x) {
    look_up(__func__, x, name);
    return x;
}

/* The call that is being traced. */

static bool is_in_progress(const char *function, const fg_trace *state) {
    if (!state || state != current_capture())
        capture_fail(function, FG_ERROR_ARGUMENT, "`trace` is not the trace in progress on this thread");
    return state && state == current_capture();
}

int fg_input_count(const fg_trace *state) {
    return is_in_progress(__func__, state) ? state->signature->input_count : 0;
}

int64_t fg_static(fg_trace *state, int index) {
    if (!is_in_progress(__func__, state))
        return 1;
    if (index >= 0 && index < state->signature->static_count)
        return state->signature->statics[index];
    capture_fail(__func__, FG_ERROR_ARGUMENT, "there is no static argument %d: the call has %d", index,
                 state->signature->static_count);
    return 1;
}

static void return_step(void *proxy) {
    trace_return(tensor_of(*(fg_tensor_proxy *)proxy));
}

void fg_return(fg_trace *state, fg_tensor_proxy returned) {
    if (is_in_progress(__func__, state))
        capture_step(NOWHERE, __func__, return_step, &returned);
}

/* State outside the call's arguments. */

typedef struct capturing {
    fg_tensor *const *slot;
    fg_runtime_tensor_proxy captured;
} capturing;

static void capture_slot_step(void *context) {
    capturing *job = context;
    REQUIRE(job->slot, FG_ERROR_ARGUMENT, "`slot` is NULL");
    job->captured = runtime_proxy_of(signature_fetch_slot(current_capture()->signature, job->slot));
}

fg_runtime_tensor_proxy fg_capture(fg_tensor *const *slot) {
    capturing job = {slot, RUNTIME_POISON};
    capture_step(NOWHERE, __func__, capture_slot_step, &job);
    return job.captured;
}

static void guard_step(void *context) {
    watch *state = context;
    REQUIRE(state->address, FG_ERROR_ARGUMENT, "`address` is NULL");
    signature_watch(current_capture()->signature, state->address, state->bytes);
}

void fg_guard(const void *address, size_t bytes) {
    capture_step(NOWHERE, __func__, guard_step, &(watch){.address = address, .bytes = bytes});
}

/* A tensor's gradient. */

typedef struct grad_access {
    fg_tensor_proxy leaf, grad;
} grad_access;

/* The first parameter that is the same real tensor as `leaf`. */
static int owner_of(const value *leaf) {
    const signature *made = current_capture()->signature;
    int index = 0;
    while (index < made->bound.count && made->trace->parameters.at[index].value != leaf)
        index++;
    REQUIRE(index < made->bound.count, FG_ERROR_ARGUMENT, "only an input or a captured tensor has a `grad`");
    int same_as = made->trace->parameters.at[index].same_as;
    return same_as < 0 ? index : same_as;
}

static void get_grad_step(void *context) {
    grad_access *access = context;
    access->grad = proxy_of(captured_grad(owner_of(tensor_of(access->leaf))));
}

fg_tensor_proxy fg_get_grad(fg_runtime_tensor_proxy leaf) {
    grad_access access = {leaf.proxy, POISON};
    capture_step(NOWHERE, __func__, get_grad_step, &access);
    return access.grad;
}

static void set_grad_step(void *context) {
    grad_access *access = context;
    value *leaf = tensor_of(access->leaf), *grad = value_of(access->grad);
    REQUIRE(grad != leaf, FG_ERROR_AUTOGRAD, "a tensor cannot be its own gradient");
    if (grad && (grad->dtype != leaf->dtype || !shape_equal(grad->shape, leaf->shape)))
        fail(grad->dtype == leaf->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
             "a %s cannot be the gradient of `%s`, a %s", value_type_text(grad), leaf->name,
             value_type_text(leaf));
    set_captured_grad(owner_of(leaf), grad);
}

void fg_set_grad(fg_runtime_tensor_proxy leaf, fg_tensor_proxy grad) {
    capture_step(NOWHERE, __func__, set_grad_step, &(grad_access){leaf.proxy, grad});
}
