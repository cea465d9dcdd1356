/* Rows for trace/externs.h. `extern` has the derivatives, and decomposes into the routine and a check of what
 * the user's function has returned. */
#include "trace/externs.h"

#include "trace/nesting.h"
#include "trace/ops/idioms.h"
#include "trace/ops/routines.h"

#include <string.h>

enum { EXTERN, EXTERN_ROUTINE };
enum { MOST_TENSORS = 256 }; /* a routine is called with at most SCHEDULE_ADDRESSES */

typedef VECTOR(int64_t) word_list;

typedef struct tensor_type {
    fg_dtype dtype;
    shape sizes;
} tensor_type;

static const extern_entry *entry_of(op_args args) {
    const extern_entry *found = extern_find(get_string(args, "name"));
    REQUIRE(found, FG_ERROR_ARGUMENT, "this process has given no function `%s` to fg_extern",
            get_string(args, "name"));
    return found;
}

static int result_count(op_args args) {
    arg dtypes = get_arg(args, "dtypes"), shapes = get_arg(args, "shapes");
    REQUIRE(arg_is_list(dtypes) && arg_is_list(shapes) && dtypes.count == shapes.count && dtypes.count > 0,
            FG_ERROR_ARGUMENT, "there must be a dtype and a shape for each result, and at least one result");
    return dtypes.count;
}

static tensor_type result_type(op_args args, int which) {
    arg dtype = arg_item(get_arg(args, "dtypes"), which), sizes = arg_item(get_arg(args, "shapes"), which);
    REQUIRE(dtype.kind == ARG_DTYPE && sizes.kind == ARG_INTS, FG_ERROR_ARGUMENT,
            "result %d needs a dtype and a list of ints", which);
    return (tensor_type){(fg_dtype)dtype.integer, arg_shape(sizes)};
}

static void describe_tensor(word_list *words, tensor_type type) {
    PUSH(*words, type.dtype);
    PUSH(*words, dtype_size(type.dtype));
    PUSH(*words, type.sizes.rank);
    for (int dim = 0; dim < type.sizes.rank; dim++)
        PUSH(*words, type.sizes.at[dim]);
}

/* An extern_call. */
static word_list description_of(op_args args) {
    values inputs = get_tensors(args, "inputs");
    int count = result_count(args);
    REQUIRE(inputs.count + count <= MOST_TENSORS, FG_ERROR_LIMIT, "it can have %d inputs and results, not %d",
            MOST_TENSORS, inputs.count + count);
    word_list words = {0};
    PUSH(words, inputs.count);
    PUSH(words, count);
    EACH (x, inputs)
        describe_tensor(&words, (tensor_type){(*x)->dtype, (*x)->shape});
    for (int i = 0; i < count; i++)
        describe_tensor(&words, result_type(args, i));
    const char *name = entry_of(args)->name;
    for (size_t at = 0, length = strlen(name); at <= length; at += sizeof(int64_t)) {
        int64_t letters = 0;
        memcpy(&letters, name + at, (size_t)min_i64(sizeof letters, (int64_t)(length - at)));
        PUSH(words, letters);
    }
    return words;
}

static values infer_routine(op_args args) {
    word_list words = description_of(args);
    REQUIRE(is_routine_literal(get_tensor(args, "sizes"), words.at, (size_t)words.count * sizeof(int64_t)),
            FG_ERROR_ARGUMENT, "sizes must be a literal that describes the operands");
    values results = no_values(result_count(args));
    for (int i = 0; i < results.count; i++)
        results.at[i] = value_new(result_type(args, i).dtype, result_type(args, i).sizes);
    int64_t arrays = get_tensors(args, "inputs").count + results.count;
    value *status = value_new(FG_I32, (shape){0});
    value *scratch = value_new(FG_I64, SHAPE(arrays * (int64_t)(sizeof(fg_array) / sizeof(int64_t))));
    return values_joined(results, TUPLE(status, scratch));
}

static values call_and_check(op_args args) {
    word_list words = description_of(args);
    value *sizes = routine_literal(words.at, (size_t)words.count * sizeof(int64_t));
    values made = CALL_TUPLE("call_extern", sizes, get_arg(args, "inputs"), get_arg(args, "name"),
                             get_arg(args, "dtypes"), get_arg(args, "shapes"));
    int count = result_count(args);
    ir_ensure(ir_eq(made.at[count], 0), FG_ERROR_CHECK, format("`%s` has failed", entry_of(args)->name));
    return values_part(made, 0, count);
}

values call_extern(const extern_entry *called, values inputs, values like) {
    arg *dtypes = NEW(arg, like.count), *shapes = NEW(arg, like.count);
    for (int i = 0; i < like.count; i++) {
        dtypes[i] = arg_dtype(like.at[i]->dtype);
        shapes[i] = arg_ints(like.at[i]->shape);
    }
    return CALL_TUPLE("extern", inputs, called->name, arg_list(dtypes, like.count),
                      arg_list(shapes, like.count));
}

static values extern_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    const extern_entry *called = extern_find(get_string(n, "name"));
    if (!called->backward) { // a forward call plans its backward too, so this is an error only if that runs
        ir_ensure(ir_full((shape){0}, FG_BOOL, 0), FG_ERROR_AUTOGRAD,
                  format("`%s` has no backward", called->name));
        return no_values(n->operands.count);
    }
    values seeds = tuple(cotangents, n->results.count);
    for (int i = 0; i < seeds.count; i++)
        seeds.at[i] = seeds.at[i] ? seeds.at[i] : ir_like(n->results.at[i], 0);
    return call_extern(called->backward, values_joined(values_joined(n->operands, n->results), seeds),
                       n->operands);
}

static values extern_jvp(const node *n, value *const *tangents, const bool *wanted) {
    fail(FG_ERROR_UNSUPPORTED, "forward mode cannot pass through `%s`", get_string(n, "name"));
}

/* The function knows nothing of batches, so it is called for each row. */
static values extern_batch(const node *n, op_args args) {
    values batches = get_tensors(args, "inputs"), stacked = no_values(n->results.count);
    int rows = (int)batches.at[0]->shape.at[0];
    values *made = NEW(values, rows);
    for (int row = 0; row < rows; row++) {
        values inputs = no_values(batches.count);
        for (int i = 0; i < inputs.count; i++)
            inputs.at[i] = ir_pick(batches.at[i], 0, row);
        made[row] = call_extern(entry_of(args), inputs, n->results);
    }
    for (int i = 0; i < stacked.count; i++) {
        values parts = no_values(rows);
        for (int row = 0; row < rows; row++)
            parts.at[row] = ir_unsqueeze(made[row].at[i], 0);
        const value *like = n->results.at[i];
        stacked.at[i] =
            rows ? ir_concat(parts, 0) : ir_full(shape_inserted(like->shape, 0, 0), like->dtype, 0);
    }
    return stacked;
}

static const op rows[] = {
    [EXTERN] = {"extern", "inputs: Tensors, name: Str, dtypes: Any, shapes: Any", OP_INTERNAL,
                .decompose_tuple = call_and_check, .vjp = extern_vjp, .jvp = extern_jvp,
                .batch = extern_batch},
    [EXTERN_ROUTINE] = {"call_extern", "sizes: Data, inputs: Tensors, name: Str, dtypes: Any, shapes: Any",
                        OP_INTERNAL, .primitive = PRIM_ROUTINE,
                        .routine = &(const routine){"routine_extern", routine_extern},
                        .infer = infer_routine},
};

const op_group externs_ops = {"primitives", rows, LENGTH(rows)};

const extern_entry *extern_called_by(const node *n) {
    return n->op == &rows[EXTERN_ROUTINE] ? extern_find(get_string(n, "name")) : NULL;
}
