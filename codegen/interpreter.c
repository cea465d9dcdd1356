#include "codegen/interpreter.h"

#include "runtime/memory.h"
#include "runtime/random.h"
#include "trace/arguments.h"
#include "trace/control.h"

#include <cblas.h>
#include <limits.h>
#include <math.h>
#include <string.h>

typedef struct interpreter {
    const trace *program;
    void *const *arguments;
    void **data; /* by id; NULL before a value is made and after its last use */
} interpreter;

static element load(const interpreter *in, const value *x, int64_t index) {
    return element_load(x->dtype, in->data[x->id], index);
}

static void store(const interpreter *in, const value *x, int64_t index, element item) {
    element_store(x->dtype, in->data[x->id], index, item);
}

/* Visits the indices of `sizes` in row-major order. Each has a `position` in that order, and an `offset` in
 * some other array. */
typedef struct cursor {
    shape sizes, strides;
    int64_t index[MAX_RANK], position, count, offset;
} cursor;

static cursor cursor_over(shape sizes, shape strides) {
    return (cursor){.sizes = sizes, .strides = strides, .count = shape_count(sizes)};
}

static void advance(cursor *at) {
    at->position++;
    for (int dim = at->sizes.rank - 1; dim >= 0; dim--) {
        if (++at->index[dim] < at->sizes.at[dim]) {
            at->offset += at->strides.at[dim];
            return;
        }
        at->offset -= (at->sizes.at[dim] - 1) * at->strides.at[dim];
        at->index[dim] = 0;
    }
}

/* Visits `part`, with the offsets in `whole` that the node's index map gives. */
static cursor cursor_within(const node *n, const value *part, const value *whole) {
    index_map map = index_map_of(n);
    shape strides = dense_strides(whole->shape);
    cursor at = cursor_over(part->shape, shape_filled(part->shape.rank, 0));
    for (int i = 0; i < strides.rank && at.count; i++) {
        at.offset += map.start[i] * strides.at[i];
        for (int j = 0; j < part->shape.rank; j++)
            if (part->shape.at[j] > 1) // otherwise the step is never taken, and may be huge
                at.strides.at[j] += map.step[j][i] * strides.at[i];
    }
    return at;
}

static void copy_element(fg_dtype dtype, void *to, int64_t to_index, const void *from, int64_t from_index) {
    int64_t size = dtype_size(dtype);
    memcpy((char *)to + to_index * size, (const char *)from + from_index * size, (size_t)size);
}

static void gather(fg_dtype dtype, void *dense, const void *strided, cursor at) {
    for (; at.position < at.count; advance(&at))
        copy_element(dtype, dense, at.position, strided, at.offset);
}

static void scatter(fg_dtype dtype, void *strided, const void *dense, cursor at) {
    for (; at.position < at.count; advance(&at))
        copy_element(dtype, strided, at.offset, dense, at.position);
}

static void copy_whole(const interpreter *in, const value *to, const value *from) {
    memcpy(in->data[to->id], in->data[from->id], (size_t)(shape_count(to->shape) * dtype_size(to->dtype)));
}

/* An f32 result is worked out in f64 and rounded when it is stored. For arithmetic that is the same as
 * working in f32, and for the other functions it is more exact. */
static element real_result(primitive p, fg_dtype dtype, double a, double b, double c) {
    int sign = 0;
    switch (p) {
    case PRIM_EXP: return (element){exp(a)};
    case PRIM_EXPM1: return (element){expm1(a)};
    case PRIM_LOG: return (element){log(a)};
    case PRIM_LOG1P: return (element){log1p(a)};
    case PRIM_SQRT: return (element){sqrt(a)};
    case PRIM_SIN: return (element){sin(a)};
    case PRIM_COS: return (element){cos(a)};
    case PRIM_TAN: return (element){tan(a)};
    case PRIM_TANH: return (element){tanh(a)};
    case PRIM_ERF: return (element){erf(a)};
    case PRIM_ERFC: return (element){erfc(a)};
    case PRIM_LGAMMA: return (element){lgamma_r(a, &sign)};
    case PRIM_FLOOR: return (element){floor(a)};
    case PRIM_ROUND: return (element){nearbyint(a)};
    case PRIM_DIV: return (element){a / b};
    case PRIM_ATAN2: return (element){atan2(a, b)};
    case PRIM_FMA: return (element){dtype == FG_F32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c)};
    case PRIM_NEG: return (element){-a};
    case PRIM_ABS: return (element){fabs(a)};
    case PRIM_ADD: return (element){a + b};
    case PRIM_SUB: return (element){a - b};
    case PRIM_MUL: return (element){a * b};
    case PRIM_POW: return (element){pow(a, b)};
    case PRIM_FMOD: return (element){fmod(a, b)};
    case PRIM_MAXIMUM: return (element){b > a || isnan(b) ? b : a};
    case PRIM_MINIMUM: return (element){b < a || isnan(b) ? b : a};
    case PRIM_EQ: return (element){.integer = a == b};
    case PRIM_NE: return (element){.integer = a != b};
    case PRIM_LT: return (element){.integer = a < b};
    case PRIM_LE: return (element){.integer = a <= b};
    default: fail(FG_ERROR_INTERNAL, "%s does not take floats", primitive_op(p)->name);
    }
}

static uint64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t power = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        if (bits & 1)
            power *= square;
    return power;
}

/* Unsigned, so that it wraps. */
static uint64_t integer_result(primitive p, fg_dtype dtype, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    switch (p) {
    case PRIM_NEG: return -x;
    case PRIM_ABS: return a < 0 ? -x : x;
    case PRIM_ADD: return x + y;
    case PRIM_SUB: return x - y;
    case PRIM_MUL: return x * y;
    case PRIM_POW: return integer_power(a, b);
    case PRIM_FMOD: return b == 0 || b == -1 ? 0 : (uint64_t)(a % b);
    case PRIM_QUOTIENT: return b == 0 || b == -1 ? x * y : (uint64_t)(a / b);
    case PRIM_MAXIMUM: return b > a ? y : x;
    case PRIM_MINIMUM: return b < a ? y : x;
    case PRIM_EQ: return a == b;
    case PRIM_NE: return a != b;
    case PRIM_LT: return a < b;
    case PRIM_LE: return a <= b;
    case PRIM_BIT_AND: return x & y;
    case PRIM_BIT_OR: return x | y;
    case PRIM_BIT_XOR: return x ^ y;
    case PRIM_SHIFT_LEFT: return x << (b & (8 * dtype_size(dtype) - 1));
    case PRIM_SHIFT_RIGHT: return (uint64_t)(a >> (b & (8 * dtype_size(dtype) - 1)));
    case PRIM_RANDOM_BITS: return random_bits(x, y);
    default: fail(FG_ERROR_INTERNAL, "%s does not take integers", primitive_op(p)->name);
    }
}

element interpret_pointwise(primitive p, fg_dtype from, fg_dtype to, const element operands[3]) {
    if (p == PRIM_WHERE)
        return operands[operands[0].integer ? 1 : 2];
    if (p == PRIM_CONVERT)
        return element_convert(operands[0], from, to);
    if (decoded_format(p))
        return (element){minifloat_value(decoded_format(p), (int)operands[0].integer) * operands[1].real};
    if (dtype_is_float(from))
        return real_result(p, from, operands[0].real, operands[1].real, operands[2].real);
    return (element){.integer = (int64_t)integer_result(p, from, operands[0].integer, operands[1].integer)};
}

static void run_pointwise(const interpreter *in, const node *n, const value *out) {
    fg_dtype from = n->operands.at[n->operands.count - 1]->dtype;
    for (int64_t i = 0, count = shape_count(out->shape); i < count; i++) {
        element operands[3] = {0};
        for (int k = 0; k < n->operands.count; k++)
            operands[k] = load(in, n->operands.at[k], i);
        store(in, out, i, interpret_pointwise(node_primitive(n), from, out->dtype, operands));
    }
}

static void run_constant(const interpreter *in, const value *out) {
    element number = {0};
    constant_of(out, &number);
    store(in, out, 0, number);
}

static void run_iota(const interpreter *in, const value *out) {
    for (int64_t i = 0; i < out->shape.at[0]; i++)
        store(in, out, i, (element){.integer = i});
}

static void run_literal(const interpreter *in, const node *n, const value *out) {
    for (int i = 0; i < out->shape.at[0]; i++)
        store(in, out, i, arg_element(arg_item(get_arg(n, "numbers"), i), out->dtype));
}

static void run_concat(const interpreter *in, const node *n, const value *out) {
    int64_t dim = get_int(n, "dim"), start = 0;
    shape strides = dense_strides(out->shape);
    EACH (part, n->operands) {
        cursor at = cursor_over((*part)->shape, strides);
        at.offset = start * strides.at[dim];
        scatter(out->dtype, in->data[out->id], in->data[(*part)->id], at);
        start += (*part)->shape.at[dim];
    }
}

element unspecified_element(fg_dtype dtype) {
    return dtype_is_float(dtype) ? (element){.real = NAN} : (element){.integer = DTYPES[dtype].highest};
}

static void run_prefix(const interpreter *in, const node *n, const value *out) {
    int dim = (int)get_int(n, "dim");
    int64_t count = load(in, get_tensor(n, "count"), 0).integer;
    element fill =
        is_given(n, "fill") ? arg_element(get_arg(n, "fill"), out->dtype) : unspecified_element(out->dtype);
    copy_whole(in, out, get_tensor(n, "input"));
    for (cursor at = cursor_over(out->shape, dense_strides(out->shape)); at.position < at.count; advance(&at))
        if (at.index[dim] >= count)
            store(in, out, at.position, fill);
}

/* A running sum, product or extreme. Floats are kept wider than any dtype, so that order hardly matters. */
typedef struct total {
    long double real;
    int64_t integer;
} total;

static total total_from(fg_dtype dtype, element item) {
    return dtype_is_float(dtype) ? (total){.real = item.real} : (total){.integer = item.integer};
}

static element total_value(fg_dtype dtype, const total *sum) {
    return dtype_is_float(dtype) ? (element){.real = (double)sum->real} : (element){.integer = sum->integer};
}

/* `p` is a binary pointwise primitive. */
static void accumulate(primitive p, fg_dtype dtype, total *sum, element item) {
    if (!dtype_is_float(dtype))
        sum->integer = (int64_t)integer_result(p, FG_I64, sum->integer, item.integer);
    else if (p == PRIM_ADD)
        sum->real += item.real;
    else if (p == PRIM_MUL)
        sum->real *= item.real;
    else
        sum->real = real_result(p, dtype, (double)sum->real, item.real, 0).real;
}

static total *totals_from(fg_dtype dtype, element first, int64_t count) {
    total *totals = NEW(total, count);
    for (int64_t i = 0; i < count; i++)
        totals[i] = total_from(dtype, first);
    return totals;
}

/* Combines each element of `x` into the element of `out` at its offset. */
static void reduce_into(const interpreter *in, const value *out, primitive p, element identity,
                        const value *x, cursor at) {
    int64_t count = shape_count(out->shape);
    total *totals = totals_from(out->dtype, identity, count);
    for (; at.position < at.count; advance(&at))
        accumulate(p, out->dtype, &totals[at.offset], load(in, x, at.position));
    for (int64_t i = 0; i < count; i++)
        store(in, out, i, total_value(out->dtype, &totals[i]));
}

static void run_reduction(const interpreter *in, const node *n, const value *out) {
    const value *x = n->operands.at[0];
    shape strides = dense_strides(out->shape);
    shape dims = get_ints(n, "dims");
    for (int i = 0; i < dims.rank; i++)
        strides = shape_inserted(strides, (int)dims.at[i], 0);
    element identity = reduction_identity(node_primitive(n), out->dtype);
    reduce_into(in, out, combining_step(node_primitive(n)), identity, x, cursor_over(x->shape, strides));
}

static void run_scan(const interpreter *in, const node *n, const value *out) {
    primitive p = combining_step(node_primitive(n));
    int dim = (int)get_int(n, "dim");
    shape strides = dense_strides(out->shape);
    element identity = reduction_identity(node_primitive(n), out->dtype);
    for (cursor row = cursor_over(shape_with(out->shape, dim, 1), strides); row.position < row.count;
         advance(&row)) {
        total sum = total_from(out->dtype, identity);
        for (int64_t i = 0; i < out->shape.at[dim]; i++) {
            int64_t offset = row.offset + i * strides.at[dim];
            accumulate(p, out->dtype, &sum, load(in, n->operands.at[0], offset));
            store(in, out, offset, total_value(out->dtype, &sum));
        }
    }
}

/* For take_along and the puts: the offset in the first operand that each index stands for.
 * `count` is 0 if that operand has nothing to index. */
static const int64_t *indexed_offsets(const interpreter *in, const node *n, int64_t *count) {
    const value *table = n->operands.at[0], *index = get_tensor(n, "index");
    int dim = (int)get_int(n, "dim");
    shape strides = dense_strides(table->shape);
    *count = table->shape.at[dim] ? shape_count(index->shape) : 0;
    int64_t *offsets = NEW(int64_t, *count);
    for (cursor at = cursor_over(index->shape, shape_with(strides, dim, 0)); at.position < *count;
         advance(&at)) {
        int64_t along = max_i64(0, min_i64(load(in, index, at.position).integer, table->shape.at[dim] - 1));
        offsets[at.position] = at.offset + along * strides.at[dim];
    }
    return offsets;
}

static void run_take(const interpreter *in, const node *n, const value *out) {
    int64_t count = 0;
    const int64_t *offsets = indexed_offsets(in, n, &count);
    for (int64_t i = 0; i < count; i++)
        copy_element(out->dtype, in->data[out->id], i, in->data[n->operands.at[0]->id], offsets[i]);
}

static void run_put(const interpreter *in, const node *n, const value *out) {
    int64_t count = 0;
    const int64_t *offsets = indexed_offsets(in, n, &count);
    copy_whole(in, out, get_tensor(n, "base"));
    for (int64_t i = 0; i < count; i++)
        copy_element(out->dtype, in->data[out->id], offsets[i], in->data[get_tensor(n, "x")->id], i);
}

static void run_combining_put(const interpreter *in, const node *n, const value *out) {
    primitive p = combining_step(node_primitive(n));
    int64_t count = 0, size = shape_count(out->shape);
    const int64_t *offsets = indexed_offsets(in, n, &count);
    total *totals = NEW(total, size);
    for (int64_t i = 0; i < size; i++)
        totals[i] = total_from(out->dtype, load(in, get_tensor(n, "base"), i));
    for (int64_t i = 0; i < count; i++)
        accumulate(p, out->dtype, &totals[offsets[i]], load(in, get_tensor(n, "x"), i));
    for (int64_t i = 0; i < size; i++)
        store(in, out, i, total_value(out->dtype, &totals[i]));
}

/* c[m, n] = a[m, k] @ b[k, n], all dense, and none of the sizes 0. */
typedef struct product {
    fg_dtype dtype;
    int64_t m, n, k;
} product;

static void multiply_plainly(product size, const void *a, const void *b, void *c) {
    for (int64_t i = 0; i < size.m * size.n; i++) {
        total sum = total_from(size.dtype, (element){0});
        for (int64_t j = 0; j < size.k; j++) {
            element factors[3] = {element_load(size.dtype, a, i / size.n * size.k + j),
                                  element_load(size.dtype, b, j * size.n + i % size.n)};
            accumulate(PRIM_ADD, size.dtype, &sum,
                       interpret_pointwise(PRIM_MUL, size.dtype, size.dtype, factors));
        }
        element_store(size.dtype, c, i, total_value(size.dtype, &sum));
    }
}

static void multiply(product size, const void *a, const void *b, void *c) {
    bool fits = max_i64(size.m, max_i64(size.n, size.k)) <= INT_MAX;
    int m = (int)size.m, n = (int)size.n, k = (int)size.k;
    if (fits && size.dtype == FG_F32)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
    else if (fits && size.dtype == FG_F64)
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
    else
        multiply_plainly(size, a, b, c);
}

/* The letters of `term` that are, or are not, in `other`. */
static const char *letters_of(const char *term, bool shared, const char *other) {
    char *letters = NEW(char, MAX_RANK + 1);
    for (int count = 0; *term; term++)
        if ((strchr(other, *term) != NULL) == shared)
            letters[count++] = *term;
    return letters;
}

/* Visits the dims of `x`, which `term` names, in the order of `letters`. */
static cursor cursor_by_letters(const value *x, const char *term, const char *letters) {
    shape order = {0};
    for (; *letters; letters++)
        shape_push(&order, strchr(term, *letters) - term);
    return cursor_over(shape_permuted(x->shape, order), shape_permuted(dense_strides(x->shape), order));
}

static char *packed(const interpreter *in, const value *x, const char *term, const char *letters) {
    cursor at = cursor_by_letters(x, term, letters);
    char *dense = arena_allocate(at.count, dtype_size(x->dtype));
    gather(x->dtype, dense, in->data[x->id], at);
    return dense;
}

/* Any contraction is a batch of matrix products, once its dims are put in order. */
static void run_contraction(const interpreter *in, const node *n, const value *out) {
    const value *a = n->operands.at[0], *b = n->operands.at[1];
    if (!shape_count(a->shape) || !shape_count(b->shape))
        return;
    equation terms = equation_of(n);
    const char *left = terms.term[0], *right = terms.term[1], *made = terms.term[2];
    const char *batch = letters_of(letters_of(made, true, left), true, right);
    const char *rows = letters_of(made, false, right), *columns = letters_of(made, false, left);
    const char *summed = letters_of(left, false, made);
    product size = {out->dtype, cursor_by_letters(a, left, rows).count,
                    cursor_by_letters(b, right, columns).count, cursor_by_letters(a, left, summed).count};

    int64_t bytes = dtype_size(out->dtype), count = cursor_by_letters(a, left, batch).count;
    const char *lefts = packed(in, a, left, format("%s%s%s", batch, rows, summed));
    const char *rights = packed(in, b, right, format("%s%s%s", batch, summed, columns));
    char *products = arena_allocate(shape_count(out->shape), bytes);
    for (int64_t i = 0; i < count; i++)
        multiply(size, lefts + i * size.m * size.k * bytes, rights + i * size.k * size.n * bytes,
                 products + i * size.m * size.n * bytes);
    scatter(out->dtype, in->data[out->id], products,
            cursor_by_letters(out, made, format("%s%s%s", batch, rows, columns)));
}

static void run_routine(const interpreter *in, const node *n) {
    values all = values_joined(n->operands, n->results);
    void **data = NEW(void *, all.count);
    for (int64_t piece = 0, pieces = routine_pieces(n); piece < pieces; piece++) {
        for (int i = 0; i < all.count; i++) {
            int64_t bytes = shape_count(all.at[i]->shape) / pieces * dtype_size(all.at[i]->dtype);
            data[i] =
                (char *)in->data[all.at[i]->id] + (i < n->op->routine->whole_operands ? 0 : piece * bytes);
        }
        n->op->routine->run(data);
    }
}

/* The results are allocated, and zeroed. */
static void run_node(const interpreter *in, const node *n) {
    const value *out = n->results.count ? n->results.at[0] : NULL;
    value *const *x = n->operands.at;
    switch (node_primitive(n)) {
    case PRIM_EXP:
    case PRIM_EXPM1:
    case PRIM_LOG:
    case PRIM_LOG1P:
    case PRIM_SQRT:
    case PRIM_SIN:
    case PRIM_COS:
    case PRIM_TAN:
    case PRIM_TANH:
    case PRIM_ERF:
    case PRIM_ERFC:
    case PRIM_LGAMMA:
    case PRIM_FLOOR:
    case PRIM_ROUND:
    case PRIM_DIV:
    case PRIM_ATAN2:
    case PRIM_FMA:
    case PRIM_NEG:
    case PRIM_ABS:
    case PRIM_ADD:
    case PRIM_SUB:
    case PRIM_MUL:
    case PRIM_POW:
    case PRIM_FMOD:
    case PRIM_MAXIMUM:
    case PRIM_MINIMUM:
    case PRIM_EQ:
    case PRIM_NE:
    case PRIM_LT:
    case PRIM_LE:
    case PRIM_WHERE:
    case PRIM_CONVERT:
    case PRIM_DECODE_E4M3:
    case PRIM_DECODE_E5M2:
    case PRIM_DECODE_E2M1:
    case PRIM_BIT_AND:
    case PRIM_BIT_OR:
    case PRIM_BIT_XOR:
    case PRIM_SHIFT_LEFT:
    case PRIM_SHIFT_RIGHT:
    case PRIM_QUOTIENT:
    case PRIM_RANDOM_BITS: run_pointwise(in, n, out); break;
    case PRIM_CONSTANT: run_constant(in, out); break;
    case PRIM_IOTA: run_iota(in, out); break;
    case PRIM_LITERAL: run_literal(in, n, out); break;
    case PRIM_GRAFT:
    case PRIM_REINTERPRET:
    case PRIM_RESHAPE: copy_whole(in, out, x[0]); break;
    case PRIM_PERMUTE:
    case PRIM_BROADCAST:
    case PRIM_SLICE:
    case PRIM_DIAGONAL:
    case PRIM_WINDOWS:
        gather(out->dtype, in->data[out->id], in->data[x[0]->id], cursor_within(n, out, x[0]));
        break;
    case PRIM_CONCAT: run_concat(in, n, out); break;
    case PRIM_PLACE:
        copy_whole(in, out, x[0]);
        scatter(out->dtype, in->data[out->id], in->data[x[1]->id], cursor_within(n, x[1], out));
        break;
    case PRIM_FOLD: reduce_into(in, out, PRIM_ADD, (element){0}, x[0], cursor_within(n, x[0], out)); break;
    case PRIM_TAKE: run_take(in, n, out); break;
    case PRIM_PUT: run_put(in, n, out); break;
    case PRIM_PUT_ADD:
    case PRIM_PUT_MUL:
    case PRIM_PUT_MAX:
    case PRIM_PUT_MIN: run_combining_put(in, n, out); break;
    case PRIM_PREFIX: run_prefix(in, n, out); break;
    case PRIM_REDUCE_SUM:
    case PRIM_REDUCE_PROD:
    case PRIM_REDUCE_MAX:
    case PRIM_REDUCE_MIN: run_reduction(in, n, out); break;
    case PRIM_SCAN_SUM:
    case PRIM_SCAN_PROD:
    case PRIM_SCAN_MAX:
    case PRIM_SCAN_MIN: run_scan(in, n, out); break;
    case PRIM_CONTRACT: run_contraction(in, n, out); break;
    case PRIM_ROUTINE: run_routine(in, n); break;
    case PRIM_ENSURE:
        REQUIRE(load(in, x[0], 0).integer, (fg_status)get_int(n, "status"), "%s", get_string(n, "message"));
        break;
    case PRIM_NONE:
    case PRIM_WRITE:
    case PRIM_SIZE:
    case PRIM_MEASURE:

    case PRIM_DRAW:
    case PRIM_AS_REAL:
    case PRIM_AS_COMPLEX:
    case PRIM_CONJUGATE:
    case PRIM_COMPLEX:
    case PRIM_PARTS:
    case PRIM_COUNT: fail(FG_ERROR_INTERNAL, "%s reached the interpreter", n->op->name);
    }
}

static void *allocate(const interpreter *in, const value *x) {
    in->data[x->id] = memory_allocate((size_t)shape_count(x->shape) * (size_t)dtype_size(x->dtype));
    REQUIRE(in->data[x->id], FG_ERROR_MEMORY, "out of memory: cannot allocate %s", value_type_text(x));
    return in->data[x->id];
}

/* By id: the last node that makes or reads each value, or NULL for those that the call hands back. */
static const node **find_last_uses(const trace *program) {
    const node **last_use = NEW(const node *, program->value_count);
    EACH (n, program->nodes) {
        EACH (operand, (*n)->operands)
            last_use[(*operand)->id] = *n;
        EACH (made, (*n)->results)
            last_use[(*made)->id] = *n;
    }
    EACH (returned, program->results)
        last_use[returned->value->id] = NULL;
    EACH (input, program->parameters)
        if (input->final)
            last_use[input->final->id] = NULL;
    return last_use;
}

static void free_spent(const interpreter *in, values used, const node *n, const node *const *last_use) {
    EACH (x, used)
        if (last_use[(*x)->id] == n) {
            memory_free(in->data[(*x)->id]);
            in->data[(*x)->id] = NULL;
        }
}

static void hand_back(const interpreter *in, void *address, const value *x, shape strides) {
    scatter(x->dtype, address, in->data[x->id], cursor_over(x->shape, strides));
}

static void run_program(void *context) {
    interpreter *in = context;
    const trace *program = in->program;
    in->data = NEW(void *, program->value_count);
    const node **last_use = find_last_uses(program);

    void *const *address = in->arguments;
    EACH (input, program->parameters) {
        void *copy = allocate(in, input->value);
        if (*address++) // a caller need not pass what nothing reads
            gather(input->value->dtype, copy, address[-1], cursor_over(input->value->shape, input->strides));
    }

    arena mark = arena_mark();
    EACH (n, program->nodes) {
        current_origin = (*n)->origin;
        EACH (made, (*n)->results)
            allocate(in, *made);
        if (node_is_loop(*n))
            interpret_loop(*n, in->data);
        else
            run_node(in, *n);
        free_spent(in, (*n)->operands, *n, last_use);
        free_spent(in, (*n)->results, *n, last_use);
        arena_rewind(mark);
    }

    EACH (returned, program->results)
        hand_back(in, *address++, returned->value, returned->strides);
    for (int i = 0; i < program->parameters.count; i++)
        if (program->parameters.at[i].final)
            hand_back(in, in->arguments[i], program->parameters.at[i].final,
                      program->parameters.at[i].strides);
}

fg_status interpret(const trace *primitives, void *const *arguments) {
    arena scratch = {0};
    interpreter in = {.program = primitives, .arguments = arguments};
    fg_status status = protect_in_callers_mode(&scratch, run_program, &in);
    for (int id = 0; in.data && id < primitives->value_count; id++)
        memory_free(in.data[id]);
    arena_free(&scratch);
    return status;
}
