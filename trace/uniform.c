#include "trace/uniform.h"

#include "trace/build.h"

shape broadcast_shapes(shape a, shape b) {
    shape longer = a.rank >= b.rank ? a : b, shorter = a.rank >= b.rank ? b : a;
    for (int i = 0; i < shorter.rank; i++) {
        int64_t *size = &longer.at[longer.rank - shorter.rank + i];
        REQUIRE(*size == shorter.at[i] || *size == 1 || shorter.at[i] == 1, FG_ERROR_SHAPE,
                "the shapes %s and %s do not broadcast: counting from the last dim, sizes must match or be 1",
                shape_text(a), shape_text(b));
        *size = *size == 1 ? shorter.at[i] : *size;
    }
    return longer;
}

/* Operands rank as tensors with dims, then 0-dim tensors, then numbers. A lower rank has a say only if it
 * is of a higher category: bool, integer, float, complex. */
typedef struct promotion {
    fg_dtype of_rank[3]; /* bool, which changes nothing, where there is no operand */
} promotion;

static fg_dtype operand_dtype(arg operand) {
    if (operand.tensor)
        return operand.tensor->dtype;
    if (operand.kind == ARG_COMPLEX)
        return FG_C64;
    return operand.kind == ARG_FLOAT ? FG_F32 : operand.kind == ARG_INT ? FG_I64 : FG_BOOL;
}

static void promote_with(promotion *p, arg operand) {
    fg_dtype *dtype = &p->of_rank[!operand.tensor ? 2 : operand.tensor->shape.rank == 0];
    *dtype = promote_dtypes(*dtype, operand_dtype(operand));
}

/* A float that a lower rank makes complex keeps its precision. */
static fg_dtype raised(fg_dtype dtype, fg_dtype lower) {
    if (!dtype_is_float(dtype) || !dtype_is_complex(lower))
        return lower;
    REQUIRE(dtype != FG_F16, FG_ERROR_UNSUPPORTED, "there is no complex dtype of two f16; cast to f32 first");
    return promote_dtypes(dtype, FG_C64);
}

static fg_dtype promoted(promotion p) {
    fg_dtype dtype = FG_BOOL;
    for (int rank = 0; rank < LENGTH(p.of_rank); rank++)
        if (DTYPES[p.of_rank[rank]].category > DTYPES[dtype].category)
            dtype = raised(dtype, p.of_rank[rank]);
    return dtype;
}

fg_dtype result_dtype(const arg *operands, int count) {
    promotion p = {0};
    for (int i = 0; i < count; i++)
        promote_with(&p, operands[i]);
    return promoted(p);
}

/* What the operands of one call have in common. */
typedef struct target {
    unsigned flags;
    shape sizes;    /* under OP_POINTWISE */
    fg_dtype dtype; /* the promoted one; or, if the op does not promote, the first operand's */
} target;

static int operand_count(const schema_parameter *p, arg given) {
    if (p->type > TYPE_TENSORS || given.kind == ARG_NONE)
        return 0;
    return p->type == TYPE_TENSORS ? given.count : 1;
}

static arg operand_at(arg given, int position) {
    return given.kind == ARG_TENSORS ? arg_item(given, position) : given;
}

static target target_of(const op *row, schema parameters, const arg *args) {
    target t = {.flags = row->flags};
    promotion p = {0};
    bool wanted = true;
    for (int i = 0; i < parameters.count; i++)
        for (int j = 0; j < operand_count(&parameters.at[i], args[i]); j++) {
            arg operand = operand_at(args[i], j);
            if (operand.tensor && t.flags & OP_POINTWISE)
                t.sizes = broadcast_shapes(t.sizes, operand.tensor->shape);
            if (parameters.at[i].type == TYPE_DATA || !wanted)
                continue;
            promote_with(&p, operand);
            wanted = t.flags & (OP_POINTWISE | OP_PROMOTE);
        }
    t.dtype = promoted(p);
    return t;
}

/* The dtype that an operand is cast to first, and the one that the op then sees. */
static fg_dtype nominal_dtype(const target *t, arg operand) {
    fg_dtype dtype = t->flags & (OP_POINTWISE | OP_PROMOTE) ? t->dtype : operand_dtype(operand);
    return t->flags & OP_FLOAT && !dtype_is_differentiable(dtype) ? FG_F32 : dtype;
}

static fg_dtype working_dtype(const target *t, arg operand) {
    fg_dtype dtype = nominal_dtype(t, operand);
    return t->flags & OP_WIDEN && dtype_is_half(dtype) ? FG_F32 : dtype;
}

static bool is_uniform(const target *t, schema_type type, arg operand) {
    if (!operand.tensor)
        return operand.kind == ARG_NONE || !(t->flags & OP_POINTWISE);
    return (type == TYPE_DATA || operand.tensor->dtype == working_dtype(t, operand)) &&
           (!(t->flags & OP_POINTWISE) || shape_equal(operand.tensor->shape, t->sizes));
}

static arg made_uniform(const target *t, schema_type type, arg operand) {
    if (is_uniform(t, type, operand))
        return operand;
    value *x = operand.tensor;
    if (type != TYPE_DATA) {
        fg_dtype nominal = nominal_dtype(t, operand), working = working_dtype(t, operand);
        x = ir_convert(ir_operand(operand, x || t->flags & OP_ROUND_NUMBERS ? nominal : working), working);
    }
    return arg_tensor(t->flags & OP_POINTWISE ? ir_broadcast(x, t->sizes) : x);
}

bool operands_are_uniform(const op *row, schema parameters, const arg *args) {
    if (!(row->flags & (OP_POINTWISE | OP_PROMOTE | OP_FLOAT | OP_WIDEN)))
        return true;
    target t = target_of(row, parameters, args);
    for (int i = 0; i < parameters.count; i++)
        for (int j = 0; j < operand_count(&parameters.at[i], args[i]); j++)
            if (!is_uniform(&t, parameters.at[i].type, operand_at(args[i], j)))
                return false;
    return true;
}

values apply_made_uniform(const op *row, schema parameters, const arg *args) {
    target t = target_of(row, parameters, args);
    arg *uniform = COPY(arg, args, parameters.count);
    for (int i = 0; i < parameters.count; i++) {
        int count = operand_count(&parameters.at[i], args[i]);
        arg *operands = NEW(arg, count);
        for (int j = 0; j < count; j++)
            operands[j] = made_uniform(&t, parameters.at[i].type, operand_at(args[i], j));
        if (count)
            uniform[i] = args[i].kind == ARG_TENSORS ? arg_list(operands, count) : operands[0];
    }

    values results = apply(row, uniform);
    if (!(t.flags & OP_WIDEN && dtype_is_half(t.dtype)))
        return results;
    results.at = COPY(value *, results.at, results.count); // the node keeps its own
    EACH (made, results)
        if (dtype_is_float((*made)->dtype))
            *made = ir_convert(*made, t.dtype);
    return results;
}
