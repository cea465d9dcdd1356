/* Constants, and the folding of nodes whose inputs are all constants.
 *
 * An exporter writes `x.view(x.size(0), -1)` as a graph that computes a shape. Shape gives a constant here,
 * so that graph is folded, and the Reshape at its end finds numbers. A node is folded by translating it as
 * any other, into a trace of its own, and running that in the interpreter. So no op has a second
 * implementation. If it has named sizes, formulas.c runs that trace. */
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

int64_t plain_integer(int64_t number) {
    REQUIRE(!size_is_named(number), FG_ERROR_UNSUPPORTED, "the integer %" PRId64 " is reserved", number);
    return number;
}

static bool is_named_at(const constant *known, int64_t index) {
    return known->named && known->named[index].numerator;
}

static value *formulas_value(const constant *known) {
    values parts = no_values((int)shape_count(known->shape));
    for (int i = 0; i < parts.count; i++) {
        size_fraction x = known->named[i];
        value *part = x.numerator ? ir_size(x.numerator, known->dtype)
                                  : ir_constant(element_load(known->dtype, known->data, i), known->dtype);
        parts.at[i] = ir_unsqueeze(x.divisor > 1 ? ir_div(part, x.divisor) : part, 0);
    }
    return ir_reshape(ir_concat(parts, 0), known->shape);
}

/* One number, if that is all there is to it: later passes know more about a constant than about a literal. */
value *constant_value(const constant *known) {
    int64_t count = shape_count(known->shape), size = dtype_size(known->dtype);
    if (!count)
        return ir_full(known->shape, known->dtype, 0);
    if (known->named)
        return formulas_value(known);
    for (int64_t i = 0; known->dtype == FG_I64 && i < count; i++)
        plain_integer(element_load(FG_I64, known->data, i).integer);
    if (memcmp(known->data, (const char *)known->data + size, (size_t)((count - 1) * size)) == 0)
        return ir_broadcast(ir_constant(element_load(known->dtype, known->data, 0), known->dtype),
                            known->shape);
    element *elements = NEW(element, count);
    for (int64_t i = 0; i < count; i++)
        elements[i] = element_load(known->dtype, known->data, i);
    return ir_reshape(ir_literal(elements, (int)count, known->dtype), known->shape);
}

value *sizes_value(shape sizes) {
    size_fraction named[MAX_RANK] = {0};
    for (int i = 0; i < sizes.rank; i++)
        if (size_is_named(sizes.at[i]))
            named[i] = (size_fraction){sizes.at[i], 1};
    return constant_value(
        &(constant){FG_I64, SHAPE(sizes.rank), sizes.at, shape_has_names(sizes) ? named : NULL});
}

const constant *known_input(const onnx_call *c, int place) {
    const constant *known = item_at(c, place).known;
    size_fixed(item_at(c, place).named_source);
    REQUIRE(known, FG_ERROR_UNSUPPORTED,
            "'%s' must be a constant, or be computed from shapes and constants: no shape or setting can "
            "depend on data",
            c->node->input[place]);
    return known;
}

int64_t constant_int(const constant *known, int64_t index) {
    return size_fixed(constant_size(known, index));
}

int64_t constant_size(const constant *known, int64_t index) {
    if (!is_named_at(known, index))
        return plain_integer(
            element_convert(element_load(known->dtype, known->data, index), known->dtype, FG_I64).integer);
    size_fraction x = known->named[index];
    return x.divisor == 1 ? x.numerator : size_fixed(x.numerator);
}

double constant_real(const constant *known, int64_t index) {
    if (is_named_at(known, index))
        size_fixed(known->named[index].numerator);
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

int64_t known_one_size(const onnx_call *c, int place) {
    return constant_size(known_number(c, place), 0);
}

shape known_ints(const onnx_call *c, int place) {
    return shape_fixed(known_sizes(c, place));
}

shape known_sizes(const onnx_call *c, int place) {
    const constant *known = known_input(c, place);
    shape list = {0};
    for (int64_t i = 0; i < shape_count(known->shape); i++)
        shape_push(&list, constant_size(known, i));
    return list;
}

shape known_list(const onnx_call *c, int place, const char *attribute, shape absent) {
    return shape_fixed(known_size_list(c, place, attribute, absent));
}

shape known_size_list(const onnx_call *c, int place, const char *attribute, shape absent) {
    return has_input(c, place) ? known_sizes(c, place) : attribute_ints(c, attribute, absent);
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

item_list fold_numbers(const trace *primitives, values outputs) {
    VECTOR(void *) places = {0};
    item_list known = {0};
    EACH (y, outputs) {
        onnx_item made = {0};
        if (*y) {
            void *elements =
                arena_allocate((size_t)shape_count((*y)->shape), (size_t)dtype_size((*y)->dtype));
            made.known = COPY(constant, (&(constant){(*y)->dtype, (*y)->shape, elements}), 1);
            trace_return(*y);
            PUSH(places, elements);
        }
        PUSH(known, made);
    }
    propagate(interpret(primitives, places.at));
    return known;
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
    if (are_small(outputs, LARGEST_CONSTANT) && can_interpret(alone))
        job->outputs = trace_has_names(alone) ? fold_formulas(alone, outputs, prefers_guards(job->call))
                                              : fold_numbers(alone, outputs);
}

int64_t named_source_of(const onnx_call *c) {
    int64_t source = 0;
    for (int i = 0; i < c->inputs.count; i++) {
        const onnx_item *item = &c->inputs.at[i];
        if (has_input(c, i) && !item->known && !item->named_source && !has_place(c->row->types, i))
            return 0;
        source = source ? source : item->named_source;
        for (int64_t j = 0;
             !source && item->known && item->known->named && j < shape_count(item->known->shape); j++)
            source = item->known->named[j].numerator;
    }
    return source;
}

item_list fold_call(const onnx_call *c) {
    folding job = {c, current_origin};
    if (has_constant_inputs(c))
        propagate(protect_trace(arena_current(), fold, &job));
    return job.outputs;
}
