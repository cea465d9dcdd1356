/* Folding a node whose constants hold named sizes.
 *
 * The node has been translated into primitives. One that only moves elements is run by the interpreter on the
 * elements' numbers, and one that computes is done here on formulas. A bool is a formula that comes to 0 or
 * 1, so a comparison needs no guard.
 *
 * Exporters also cast a size to a float, scale it, and round it down. So an element is a fraction, and is
 * folded only if its numerator is small enough for the float to give the same answer. */
#include "frontend/onnx/call.h"

#include "codegen/interpreter.h"
#include "trace/nesting.h"

/* Enough for a list of pads. A longer list is data, and is better left to the call. */
enum { MOST_FORMULAS = 4 * MAX_RANK };

/* An element, of either kind. */
typedef struct entry {
    element plain;
    size_fraction named; /* its numerator is 0 if the element is plain */
} entry;

typedef struct folding {
    const trace *primitives;
    bool by_guards;         /* which of two sizes is the greater is to be asked */
    const constant **known; /* for each value so far, by id */
} folding;

/* Ends the folding, and leaves the node to the call. */
static void require_foldable(bool is_foldable) {
    REQUIRE(is_foldable, FG_ERROR_LIMIT, "it is no formula of named sizes");
}

static entry entry_at(const constant *known, int64_t index) {
    return (entry){element_load(known->dtype, known->data, index),
                   known->named ? known->named[index] : (size_fraction){0}};
}

static const constant *constant_of_entries(const value *like, const entry *entries) {
    int64_t count = shape_count(like->shape);
    void *data = arena_allocate((size_t)count, (size_t)dtype_size(like->dtype));
    size_fraction *named = NEW(size_fraction, count);
    bool has_names = false;
    for (int64_t i = 0; i < count; i++) {
        element_store(like->dtype, data, i, entries[i].plain);
        named[i] = entries[i].named;
        has_names |= named[i].numerator != 0;
    }
    return COPY(constant, (&(constant){like->dtype, like->shape, data, has_names ? named : NULL}), 1);
}

/* Fractions. */

static bool is_within(int64_t size, int64_t least, int64_t most) {
    if (size_surely_at_most(least, size) && size_surely_at_most(size, most))
        return true;
    return size_is_named(size) && size_most(size) == UNBOUNDED && size_at_most(least, size) &&
           size_at_most(size, most);
}

/* A float holds twice this exactly. So a quotient of such numbers is never rounded across a whole number. */
static int64_t largest_numerator(fg_dtype dtype) {
    require_foldable(dtype == FG_F32 || dtype == FG_F64);
    return dtype == FG_F32 ? 1 << 23 : INT64_C(1) << 52;
}

static bool is_exact(size_fraction x) {
    return (x.divisor & (x.divisor - 1)) == 0;
}

static size_fraction fraction_of(entry x, fg_dtype dtype) {
    if (x.named.numerator)
        return x.named;
    if (!dtype_is_float(dtype))
        return (size_fraction){plain_integer(x.plain.integer), 1};
    int64_t largest = largest_numerator(dtype), divisor = 1;
    double scaled = x.plain.real;
    for (; scaled != floor(scaled) && divisor < largest; divisor *= 2)
        scaled *= 2;
    require_foldable(scaled == floor(scaled) && fabs(scaled) <= (double)largest);
    return (size_fraction){(int64_t)scaled, divisor};
}

static entry entry_of(size_fraction x, fg_dtype dtype) {
    if (size_divides(x.divisor, x.numerator))
        x = (size_fraction){size_div(x.numerator, x.divisor), 1};
    if (dtype_is_float(dtype)) {
        int64_t largest = largest_numerator(dtype);
        require_foldable(x.divisor <= largest && is_within(x.numerator, -largest, largest));
    } else if (dtype != FG_I64 && dtype != FG_BOOL) {
        require_foldable(
            is_within(x.numerator, (int64_t)DTYPES[dtype].lowest, (int64_t)DTYPES[dtype].highest));
    }
    if (size_is_named(x.numerator))
        return (entry){.named = x};
    return (entry){dtype_is_float(dtype) ? (element){.real = (double)x.numerator / (double)x.divisor}
                                         : (element){.integer = x.numerator}};
}

/* Arithmetic on whole numbers. */

/* 1 if a < b, and else 0. */
static int64_t is_below(int64_t a, int64_t b) {
    if (size_surely_at_most(b, a))
        return 0;
    if (size_surely_at_most(a, size_sub(b, 1)))
        return 1;
    int64_t lead = size_sub(b, a);
    return size_min(size_surely_at_most(0, lead) ? lead : size_sub(lead, size_min(lead, 0)), 1);
}

static int64_t differs(int64_t a, int64_t b) {
    return size_add(is_below(a, b), is_below(b, a));
}

static int64_t truncated_quotient(int64_t a, int64_t b) {
    require_foldable(b != 0);
    if (size_below(b, 0))
        return truncated_quotient(size_sub(0, a), size_sub(0, b));
    bool is_negative = size_surely_at_most(a, 0) || size_below(a, 0);
    return is_negative ? size_sub(0, size_div(size_sub(0, a), b)) : size_div(a, b);
}

static int64_t raised(int64_t base, int64_t exponent) {
    require_foldable(exponent >= 0 && exponent <= 4);
    return exponent ? size_mul(base, raised(base, exponent - 1)) : 1;
}

/* Pointwise primitives. */

static size_fraction whole(int64_t size) {
    return (size_fraction){size, 1};
}

static size_fraction converted(size_fraction x, fg_dtype to) {
    if (to == FG_BOOL)
        return whole(differs(x.numerator, 0));
    require_foldable(is_exact(x) || !dtype_is_float(to));
    return dtype_is_float(to) ? x : whole(truncated_quotient(x.numerator, x.divisor));
}

/* Of the last two operands. Those of a `where` follow its condition. */
static size_fraction combined(const folding *job, primitive p, fg_dtype dtype, const entry *pair) {
    size_fraction x = fraction_of(pair[0], dtype), y = fraction_of(pair[1], dtype);
    require_foldable(is_exact(x) && is_exact(y));
    int64_t divisor = max_i64(x.divisor, y.divisor);
    int64_t a = size_mul(x.numerator, divisor / x.divisor), b = size_mul(y.numerator, divisor / y.divisor);
    if (job->by_guards && (p == PRIM_LT || p == PRIM_LE))
        return whole(p == PRIM_LT ? size_below(a, b) : size_at_most(a, b));
    if (job->by_guards && (p == PRIM_MINIMUM || p == PRIM_MAXIMUM))
        return (p == PRIM_MINIMUM ? size_at_most(a, b) : size_at_most(b, a)) ? x : y;
    switch (p) {
    case PRIM_ADD:
        return (size_fraction){size_sub(size_add(a, b), dtype == FG_BOOL ? size_mul(a, b) : 0), divisor};
    case PRIM_SUB: return (size_fraction){size_sub(a, b), divisor};
    case PRIM_MUL: return (size_fraction){size_mul(x.numerator, y.numerator), size_mul(x.divisor, y.divisor)};
    case PRIM_DIV:
        require_foldable(b && !size_is_named(b));
        return (size_fraction){b < 0 ? size_sub(0, a) : a, b < 0 ? -b : b};
    case PRIM_QUOTIENT: return whole(truncated_quotient(a, b));
    case PRIM_FMOD: return (size_fraction){size_sub(a, size_mul(truncated_quotient(a, b), b)), divisor};
    case PRIM_POW: require_foldable(divisor == 1); return whole(raised(a, b));
    case PRIM_MINIMUM: return (size_fraction){size_lesser(a, b), divisor};
    case PRIM_MAXIMUM: return (size_fraction){size_greater(a, b), divisor};
    case PRIM_EQ: return whole(size_sub(1, differs(a, b)));
    case PRIM_NE: return whole(differs(a, b));
    case PRIM_LT: return whole(is_below(a, b));
    case PRIM_LE: return whole(size_sub(1, is_below(b, a)));
    case PRIM_WHERE:
        return (size_fraction){size_add(b, size_mul(pair[-1].named.numerator, size_sub(a, b))), divisor};
    default: require_foldable(false); return x;
    }
}

/* As interpret_pointwise. */
static entry computed(const folding *job, primitive p, fg_dtype from, fg_dtype to, const entry *operands,
                      int count) {
    element plain[3] = {0};
    bool has_names = false;
    for (int i = 0; i < count; i++) {
        plain[i] = operands[i].plain;
        has_names |= operands[i].named.numerator != 0;
    }
    if (!has_names)
        return (entry){interpret_pointwise(p, from, to, plain)};
    if (p == PRIM_WHERE && !operands[0].named.numerator)
        return operands[plain[0].integer ? 1 : 2];
    size_fraction last = fraction_of(operands[count - 1], from);
    int64_t negated = count == 1 ? size_sub(0, last.numerator) : 0;
    switch (p) {
    case PRIM_NEG: return entry_of((size_fraction){negated, last.divisor}, to);
    case PRIM_ABS: return entry_of((size_fraction){size_greater(last.numerator, negated), last.divisor}, to);
    case PRIM_FLOOR: return entry_of(whole(size_div(last.numerator, last.divisor)), to);
    case PRIM_CONVERT: return entry_of(converted(last, to), to);
    default: break;
    }
    require_foldable(count == 2 || p == PRIM_WHERE);
    return entry_of(combined(job, p, from, operands + count - 2), to);
}

/* Nodes. */

static const constant *fold_pointwise(const folding *job, const node *n) {
    const value *out = n->results.at[0];
    entry made[MOST_FORMULAS], operands[3];
    for (int64_t i = 0; i < shape_count(out->shape); i++) {
        for (int j = 0; j < n->operands.count; j++)
            operands[j] = entry_at(job->known[n->operands.at[j]->id], i);
        made[i] = computed(job, node_primitive(n), n->operands.at[n->operands.count - 1]->dtype, out->dtype,
                           operands, n->operands.count);
    }
    return constant_of_entries(out, made);
}

static const constant *fold_reduction(const folding *job, const node *n, const constant *x) {
    require_foldable(shape_count(n->results.at[0]->shape) == 1 && !dtype_is_float(x->dtype));
    entry pair[2] = {entry_at(x, 0)};
    for (int64_t i = 1; i < shape_count(x->shape); i++) {
        pair[1] = entry_at(x, i);
        pair[0] = computed(job, combining_step(node_primitive(n)), x->dtype, x->dtype, pair, 2);
    }
    return constant_of_entries(n->results.at[0], pair);
}

/* Runs one node in the interpreter, on these operands, which are plain. NULL if it has no result. */
static const constant *run_alone(const node *n, const constant *const *operands) {
    trace *alone = trace_begin("constants", KEEP_PRIMITIVES);
    int count = op_schema(n->op).count;
    arg *args = COPY(arg, n->args, count);
    for (arg *given = args; given < args + count; given++) {
        values list = no_values(given->kind == ARG_TENSORS ? given->count : 0);
        EACH (x, list)
            *x = constant_value(*operands++);
        *given = given->tensor ? ARG(constant_value(*operands++)) : list.count ? ARG(list) : *given;
    }
    item_list made = fold_numbers(alone, apply(n->op, args));
    return made.count ? made.at[0].known : NULL;
}

static const constant *fold_movement(const node *n, const constant **operands) {
    VECTOR(entry) all = {0};
    primitive p = node_primitive(n);
    for (int i = 0; i < n->operands.count; i++) {
        if ((p == PRIM_TAKE || p == PRIM_PUT) && i == 1) { // the index
            require_foldable(!operands[i]->named);
            continue;
        }
        int64_t numbers[MOST_FORMULAS];
        for (int64_t j = 0; j < shape_count(operands[i]->shape); j++) {
            numbers[j] = all.count;
            PUSH(all, entry_at(operands[i], j));
        }
        operands[i] = new_constant(FG_I64, operands[i]->shape, numbers);
    }
    const constant *moved = run_alone(n, operands);
    entry made[MOST_FORMULAS];
    for (int64_t i = 0; i < shape_count(moved->shape); i++)
        made[i] = all.at[constant_int(moved, i)];
    return constant_of_entries(n->results.at[0], made);
}

static void require_short_and_plain(const node *n) {
    EACH (y, n->results)
        require_foldable(n->results.count == 1 && shape_count((*y)->shape) <= MOST_FORMULAS);
    for (const arg *given = n->args; given < n->args + op_schema(n->op).count; given++) {
        require_foldable(!arg_is_named_size(*given));
        for (int i = 0; given->kind == ARG_INTS && i < given->count; i++)
            require_foldable(!size_is_named(given->ints[i]));
    }
}

static const constant *fold_node(const folding *job, const node *n) {
    primitive p = node_primitive(n);
    if (p == PRIM_SIZE)
        return constant_of_entries(n->results.at[0], &(entry){.named = whole(n->args[0].integer)});
    require_short_and_plain(n);
    const constant **operands = NEW(const constant *, n->operands.count);
    bool has_names = false;
    for (int i = 0; i < n->operands.count; i++)
        has_names |= (operands[i] = job->known[n->operands.at[i]->id])->named != NULL;
    if (!has_names)
        return run_alone(n, operands);
    if (primitive_is_pointwise(p))
        return fold_pointwise(job, n);
    if (primitive_is_reduction(p))
        return fold_reduction(job, n, operands[0]);
    if (p == PRIM_ENSURE) {
        REQUIRE(size_at_most(1, operands[0]->named->numerator), (fg_status)get_int(n, "status"), "%s",
                get_string(n, "message"));
        return NULL;
    }
    require_foldable((p >= PRIM_RESHAPE && p <= PRIM_WINDOWS) || p == PRIM_CONCAT || p == PRIM_PLACE ||
                     p == PRIM_TAKE || p == PRIM_PUT);
    return fold_movement(n, operands);
}

static void fold_nodes(void *context) {
    const folding *job = context;
    EACH (n, job->primitives->nodes) {
        current_origin = (*n)->origin;
        const constant *made = fold_node(job, *n);
        if (made)
            job->known[(*n)->results.at[0]->id] = made;
    }
}

item_list fold_formulas(const trace *primitives, values outputs, bool by_guards) {
    folding job = {primitives, by_guards, NEW(const constant *, primitives->value_count)};
    fg_status status = protect_trace(arena_current(), fold_nodes, &job);
    propagate(status == FG_ERROR_LIMIT ? FG_OK : status);
    item_list folded = {0};
    for (int i = 0; !status && i < outputs.count; i++)
        PUSH(folded, (onnx_item){.known = outputs.at[i] ? job.known[outputs.at[i]->id] : NULL});
    return folded;
}
