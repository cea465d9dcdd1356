#include "support/random/eager.h"

#include "codegen/interpreter.h"
#include "runtime/tensor.h"
#include "support/program.h"
#include "trace/op.h"

#include <string.h>

enum { GIVEN, MOVED, RUN_COUNT };

typedef struct buffer {
    char *data[RUN_COUNT];
    bool written;
} buffer;

typedef struct strided {
    fg_dtype dtype;
    shape sizes, strides;
    int64_t offset;
    buffer *memory;
    bool detached;
} strided;

typedef struct eager {
    const trace *captured;
    eager_options how;
    strided *tensors; /* by id */
} eager;

static int64_t offset_of(const strided *x, int64_t position) {
    int64_t offset = x->offset;
    for (int dim = x->sizes.rank - 1; dim >= 0; position /= x->sizes.at[dim--])
        offset += position % x->sizes.at[dim] * x->strides.at[dim];
    return offset;
}

static void *data_of(const strided *x, int run) {
    return x->memory->data[x->detached ? GIVEN : run];
}

static element read_at(const strided *x, int run, int64_t position) {
    return element_load(x->dtype, data_of(x, run), offset_of(x, position));
}

static void write_at(const strided *x, int run, int64_t position, element item) {
    element_store(x->dtype, data_of(x, run), offset_of(x, position), item);
}

static strided allocated(fg_dtype dtype, shape sizes, shape strides) {
    strided x = {dtype, sizes, strides, .memory = NEW(buffer, 1)};
    int64_t count = shape_count(sizes), span = count ? offset_of(&x, count - 1) + 1 : 0;
    for (int run = 0; run < RUN_COUNT; run++)
        x.memory->data[run] = NEW(char, span *dtype_size(dtype));
    return x;
}

static strided dense(fg_dtype dtype, shape sizes) {
    return allocated(dtype, sizes, dense_strides(sizes));
}

/* Applies the op of `n` alone. For an op that works in place, gives what it would write. */
static strided evaluate(const eager *e, const node *n, const strided *operands) {
    trace *single = trace_begin("single", KEEP_PRIMITIVES);
    rewrite r = {e->captured, NEW(value *, e->captured->value_count)};
    for (int i = 0; i < n->operands.count; i++) {
        parameter *input = trace_parameter(format("x%d", i), operands[i].dtype, operands[i].sizes);
        input->strides = operands[i].strides;
        r.map[n->operands.at[i]->id] = input->value;
    }
    values results = apply(n->op, rewrite_args(&r, n));
    const node *last = single->nodes.count ? single->nodes.at[single->nodes.count - 1] : NULL;
    bool writes = node_primitive(last) == PRIM_WRITE;
    single->nodes.count -= writes;
    value *made = writes ? last->args[1].tensor : results.at[0];
    trace_return(made);

    strided out = dense(made->dtype, made->shape);
    void **arguments = NEW(void *, n->operands.count + 1);
    for (int run = 0; run < RUN_COUNT; run++) {
        for (int i = 0; i < n->operands.count; i++)
            arguments[i] =
                (char *)data_of(&operands[i], run) + operands[i].offset * dtype_size(operands[i].dtype);
        arguments[n->operands.count] = data_of(&out, run);
        propagate(interpret(single, arguments));
    }
    return out;
}

/* Applies the op to the offsets of the elements, and looks for strides that give the offsets it returns. */
static bool find_view(const eager *e, const node *n, const strided *x, strided *view) {
    strided offsets = dense(FG_I64, x->sizes);
    for (int64_t i = 0, count = shape_count(x->sizes); i < count; i++)
        write_at(&offsets, GIVEN, i, (element){.integer = offset_of(x, i)});
    offsets = evaluate(e, n, &offsets);

    int64_t count = shape_count(offsets.sizes);
    *view = (strided){x->dtype, offsets.sizes, offsets.strides, 0, x->memory, x->detached};
    view->offset = count ? read_at(&offsets, GIVEN, 0).integer : 0;
    for (int dim = 0; dim < view->sizes.rank && count; dim++)
        if (view->sizes.at[dim] > 1)
            view->strides.at[dim] = read_at(&offsets, GIVEN, offsets.strides.at[dim]).integer - view->offset;
    for (int64_t i = 0; i < count; i++)
        if (offset_of(view, i) != read_at(&offsets, GIVEN, i).integer)
            return false;
    return true;
}

static bool is_contiguous(const strided *x) {
    for (int64_t i = 0, count = shape_count(x->sizes); i < count; i++)
        if (offset_of(x, i) != x->offset + i)
            return false;
    return true;
}

static bool may_give_view(const node *n, const strided *x) {
    static const char *const views[] = {"transpose", "diagonal", "select", "slice",
                                        "unsqueeze", "expand",   "reshape"};
    for (int i = 0; i < LENGTH(views); i++)
        if (strcmp(n->op->name, views[i]) == 0)
            return true;
    return strcmp(n->op->name, "contiguous") == 0 && is_contiguous(x);
}

/* A write that autograd does not see leaves the target's derivative as it was, and so its move too. */
static void overwrite(const strided *target, const strided *source, bool unseen) {
    for (int64_t i = 0, count = shape_count(target->sizes); i < count; i++) {
        element given = read_at(source, GIVEN, i), moved = read_at(source, MOVED, i);
        if (unseen)
            moved.real = given.real + (read_at(target, MOVED, i).real - read_at(target, GIVEN, i).real);
        write_at(target, GIVEN, i, given);
        write_at(target, MOVED, i, moved);
    }
    target->memory->written = true;
}

static void run_node(const eager *e, const node *n) {
    strided *operands = NEW(strided, n->operands.count), out;
    for (int i = 0; i < n->operands.count; i++)
        operands[i] = e->tensors[n->operands.at[i]->id];
    bool unseen = n->no_grad && e->how.stops_no_grad;

    if (n->op->name[strlen(n->op->name) - 1] == '_') {
        out = evaluate(e, n, operands);
        overwrite(&operands[0], &out, unseen);
        out = operands[0];
    } else if (strcmp(n->op->name, "detach") == 0) {
        out = operands[0];
        out.detached = true;
    } else if (!may_give_view(n, operands) || !find_view(e, n, operands, &out)) {
        out = evaluate(e, n, operands);
        if (unseen)
            memcpy(data_of(&out, MOVED), data_of(&out, GIVEN),
                   (size_t)(shape_count(out.sizes) * dtype_size(out.dtype)));
    }
    if (n->results.count)
        e->tensors[n->results.at[0]->id] = out;
}

static strided laid_out(const parameter *input, const fg_safetensors *inputs, double step) {
    const value *x = input->value;
    const char *tangent = format("%s.tangent", x->name);
    const double *given = elements_of(inputs, x->name);
    const double *direction = fg_safetensors_get(inputs, tangent) ? elements_of(inputs, tangent) : NULL;
    strided out = allocated(x->dtype, x->shape, input->strides);
    for (int64_t i = 0, count = shape_count(x->shape); i < count; i++) {
        element item = element_convert((element){.real = given[i]}, FG_F64, x->dtype);
        write_at(&out, GIVEN, i, item);
        if (direction)
            item.real += step * direction[i];
        write_at(&out, MOVED, i, item);
    }
    return out;
}

static void add_output(fg_safetensors *outputs, const char *name, const strided *x) {
    fg_tensor *copy = fg_tensor_new(x->dtype, shape_to_public(x->sizes), NULL);
    ck_assert_ptr_nonnull(copy);
    for (int64_t i = 0, count = shape_count(x->sizes); i < count; i++)
        element_store(x->dtype, fg_tensor_data(copy), i, read_at(x, MOVED, i));
    propagate(fg_safetensors_set(outputs, name, copy));
    fg_tensor_release(copy);
}

fg_safetensors *run_eagerly(const trace *captured, const fg_safetensors *inputs, eager_options how) {
    eager e = {captured, how, NEW(strided, captured->value_count)};
    EACH (input, captured->parameters)
        e.tensors[input->value->id] = input->same_as < 0
                                          ? laid_out(input, inputs, how.step)
                                          : e.tensors[captured->parameters.at[input->same_as].value->id];
    EACH (n, captured->nodes)
        run_node(&e, *n);

    fg_safetensors *outputs = fg_safetensors_new();
    for (int i = 0; i < captured->results.count; i++)
        add_output(outputs, format("out%d", i), &e.tensors[captured->results.at[i].value->id]);
    EACH (input, captured->parameters)
        if (input->same_as < 0 && e.tensors[input->value->id].memory->written)
            add_output(outputs, input->value->name, &e.tensors[input->value->id]);
    return outputs;
}
