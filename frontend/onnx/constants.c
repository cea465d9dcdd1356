/* Constants, and the folding of nodes whose inputs are all constants.
 *
 * An exporter writes `x.view(x.size(0), -1)` as a graph that computes a shape. Shape gives a constant here,
 * so that graph is folded, and the Reshape at its end finds numbers. A node is folded by translating it as
 * any other, into a trace of its own, and running that in the interpreter. So no op has a second
 * implementation. */
#include "frontend/onnx/call.h"

#include "codegen/interpreter.h"
#include "trace/nesting.h"

const constant *new_constant(fg_dtype dtype, shape sizes, const void *elements) {
    constant made = {dtype, sizes,
                     arena_copy(elements, (size_t)shape_count(sizes), (size_t)dtype_size(dtype))};
    return COPY(constant, &made, 1);
}

onnx_item known_scalar(fg_dtype dtype, int64_t number) {
    int64_t room = 0;
    element_store(dtype, &room, 0, arg_element(arg_int(number), dtype));
    return (onnx_item){.known = new_constant(dtype, (shape){0}, &room)};
}

/* One number, if that is all there is to it: later passes know more about a constant than about a literal. */
value *constant_value(const constant *known) {
    int64_t count = shape_count(known->shape), size = dtype_size(known->dtype);
    if (!count)
        return ir_full(known->shape, known->dtype, 0);
    if (memcmp(known->data, (const char *)known->data + size, (size_t)((count - 1) * size)) == 0)
        return ir_broadcast(ir_constant(element_load(known->dtype, known->data, 0), known->dtype),
                            known->shape);
    element *elements = NEW(element, count);
    for (int64_t i = 0; i < count; i++)
        elements[i] = element_load(known->dtype, known->data, i);
    return ir_reshape(ir_literal(elements, (int)count, known->dtype), known->shape);
}

value *sizes_value(shape sizes) {
    return constant_value(new_constant(FG_I64, SHAPE(sizes.rank), sizes.at));
}

const constant *known_input(const onnx_call *c, int place) {
    const constant *known = item_at(c, place).known;
    REQUIRE(known, FG_ERROR_UNSUPPORTED,
            "'%s' must be a constant, or be computed from shapes and constants: no shape or setting can "
            "depend on data",
            c->node->input[place]);
    return known;
}

int64_t constant_int(const constant *known, int64_t index) {
    return element_convert(element_load(known->dtype, known->data, index), known->dtype, FG_I64).integer;
}

double constant_real(const constant *known, int64_t index) {
    return element_convert(element_load(known->dtype, known->data, index), known->dtype, FG_F64).real;
}

static const constant *known_number(const onnx_call *c, int place) {
    const constant *known = known_input(c, place);
    REQUIRE(shape_count(known->shape) == 1, FG_ERROR_SHAPE, "'%s' must be one number, but has the shape %s",
            c->node->input[place], shape_text(known->shape));
    return known;
}

int64_t known_int(const onnx_call *c, int place) {
    return constant_int(known_number(c, place), 0);
}

double known_real(const onnx_call *c, int place) {
    return constant_real(known_number(c, place), 0);
}

shape known_ints(const onnx_call *c, int place) {
    const constant *known = known_input(c, place);
    shape list = {0};
    for (int64_t i = 0; i < shape_count(known->shape); i++)
        shape_push(&list, constant_int(known, i));
    return list;
}

shape known_list(const onnx_call *c, int place, const char *attribute, shape absent) {
    return has_input(c, place) ? known_ints(c, place) : attribute_ints(c, attribute, absent);
}

/* Folding. */

static bool has_constant_inputs(const onnx_call *c) {
    for (int i = 0; i < c->inputs.count; i++)
        if (has_input(c, i) && !c->inputs.at[i].known && !has_place(c->row->types, i))
            return false;
    return true;
}

static bool are_small(values tensors, int64_t most) {
    EACH (x, tensors)
        if (*x && shape_count((*x)->shape) > most)
            return false;
    return true;
}

/* A random op must draw anew at each call, and a loop may take any time. */
static bool can_interpret(const trace *t) {
    EACH (n, t->nodes) {
        primitive p = node_primitive(*n);
        if (p == PRIM_NONE || p == PRIM_DRAW || p == PRIM_WRITE ||
            !are_small((*n)->results, 16 * LARGEST_CONSTANT))
            return false;
    }
    return true;
}

typedef struct folding {
    const onnx_call *call;
    origin where;
    item_list outputs;
} folding;

static void fold(void *context) {
    folding *job = context;
    current_origin = job->where;
    trace *alone = trace_begin("constants", KEEP_PRIMITIVES);
    values outputs = translate_tensors(job->call);
    if (!are_small(outputs, LARGEST_CONSTANT) || !can_interpret(alone))
        return;
    VECTOR(void *) places = {0};
    EACH (y, outputs) {
        onnx_item made = {0};
        if (*y) {
            void *elements =
                arena_allocate((size_t)shape_count((*y)->shape), (size_t)dtype_size((*y)->dtype));
            made.known = COPY(constant, (&(constant){(*y)->dtype, (*y)->shape, elements}), 1);
            trace_return(*y);
            PUSH(places, elements);
        }
        PUSH(job->outputs, made);
    }
    propagate(interpret(alone, places.at));
}

item_list fold_call(const onnx_call *c) {
    folding job = {c, current_origin};
    if (has_constant_inputs(c))
        propagate(protect_trace(arena_current(), fold, &job));
    return job.outputs;
}
