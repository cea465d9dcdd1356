/* Matrix products, from `dot` to `einsum`. All name their operands' dims with letters and go through
 * `multiply`, which makes one `contract`. A dim that would be broadcast is left out of that operand's term
 * instead, so a weight shared by a batch is read once, and its gradient is one product. */
#include "trace/ops/linalg/matrices.h"

/* A tensor with a letter for each dim. */
typedef struct term {
    value *x;
    const char *letters;
} term;

static int dim_of(const char *letters, char letter) {
    const char *found = strchr(letters, letter);
    return found ? (int)(found - letters) : -1;
}

static const char *without(const char *letters, int dim) {
    return format("%.*s%s", dim, letters, letters + dim + 1);
}

/* Drops each dim of size 1 that `other` has larger. */
static term drop_broadcast_dims(term t, term other) {
    for (int dim = t.x->shape.rank - 1; dim >= 0; dim--) {
        int match = dim_of(other.letters, t.letters[dim]);
        if (match >= 0 && t.x->shape.at[dim] == 1 && other.x->shape.at[match] != 1)
            t = (term){ir_squeeze(t.x, dim), without(t.letters, dim)};
    }
    return t;
}

/* Sums over each dim whose letter is not `needed`. */
static term sum_unneeded(term t, const char *needed) {
    shape dims = {0};
    const char *kept = "";
    for (int dim = 0; t.letters[dim]; dim++) {
        if (strchr(needed, t.letters[dim]))
            kept = format("%s%c", kept, t.letters[dim]);
        else
            shape_push(&dims, dim);
    }
    return (term){dims.rank ? CALL("sum", t.x, dims) : t.x, kept};
}

/* The product of two terms, summed over the letters that `result` lacks. */
static value *multiply(term a, term b, const char *result) {
    term left = drop_broadcast_dims(a, b), right = drop_broadcast_dims(b, a);
    left = sum_unneeded(left, format("%s%s", right.letters, result));
    right = sum_unneeded(right, format("%s%s", left.letters, result));
    return ir_contract(left.x, right.x, format("%s,%s->%s", left.letters, right.letters, result));
}

/* Letters for the last `count` of the dims that broadcast. */
static const char *batch_letters(int count) {
    static const char letters[MAX_RANK + 1] = "ABCDEFGHIJKLMNOP";
    return letters + MAX_RANK - count;
}

/* a @ b, left in f32 if they are in half precision, so that what is added to it is rounded once. */
static value *wide_product(value *a, value *b) {
    require_rank(a, "the first operand", 1, MAX_RANK);
    require_rank(b, "the second operand", 1, MAX_RANK);
    require_same_dtype(a, b);
    const char *m = a->shape.rank > 1 ? "m" : "", *n = b->shape.rank > 1 ? "n" : "";
    int64_t columns = column_count(a), b_rows = b->shape.at[batch_shape(b).rank];
    REQUIRE(columns == b_rows, FG_ERROR_SHAPE, "shapes %s and %s cannot be multiplied: %s is not %s",
            shape_text(a->shape), shape_text(b->shape), size_text(columns), size_text(b_rows));
    int batch = broadcast_shapes(batch_shape(a), batch_shape(b)).rank;
    return multiply((term){widened(a), format("%s%sk", batch_letters(batch_shape(a).rank), m)},
                    (term){widened(b), format("%sk%s", batch_letters(batch_shape(b).rank), n)},
                    format("%s%s%s", batch_letters(batch), m, n));
}

static value *product_of(value *a, value *b) {
    return ir_convert(wide_product(a, b), a->dtype);
}

static value *matmul(op_args args) {
    return product_of(get_tensor(args, "input"), get_tensor(args, "other"));
}

static void require_ranks(const value *a, const value *b, int rank) {
    require_rank(a, "the first operand", rank, rank);
    require_rank(b, "the second operand", rank, rank);
}

static value *dot(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "tensor");
    require_ranks(a, b, 1);
    return product_of(a, b);
}

static value *mm(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "mat2");
    require_ranks(a, b, 2);
    return product_of(a, b);
}

static value *mv(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "vec");
    require_rank(a, "input", 2, 2);
    require_rank(b, "vec", 1, 1);
    return product_of(a, b);
}

static void require_batches(const value *a, const value *b) {
    require_ranks(a, b, 3);
    REQUIRE(a->shape.at[0] == b->shape.at[0], FG_ERROR_SHAPE,
            "shapes %s and %s differ in their batch size; `matmul` broadcasts", shape_text(a->shape),
            shape_text(b->shape));
}

static value *bmm(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "mat2");
    require_batches(a, b);
    return product_of(a, b);
}

static value *outer(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "vec2");
    require_ranks(a, b, 1);
    return ir_mul(ir_unsqueeze(a, 1), b);
}

/* What is added to a product: it may broadcast, but not enlarge the product. */
static value *addend(value *x, const char *name, const value *product) {
    REQUIRE(shape_equal(broadcast_shapes(x->shape, product->shape), product->shape), FG_ERROR_SHAPE,
            "%s of shape %s does not broadcast to the product's, %s", name, shape_text(x->shape),
            shape_text(product->shape));
    return widened(x);
}

/* A factor of 0 hides nan and inf in the value, but not in its derivatives. */
static value *scaled(value *x, arg factor) {
    value *product = times_number(x, factor);
    return arg_is(factor, 0) && dtype_is_differentiable(x->dtype) ? ir_graft(ir_like(x, 0), product, product)
                                                                  : product;
}

/* beta * input + alpha * (a @ b) */
static value *add_product(op_args args, value *a, value *b) {
    value *x = get_tensor(args, "input");
    require_same_dtype(x, a);
    value *product = wide_product(a, b);
    value *added = scaled(addend(x, "input", product), get_arg(args, "beta"));
    return ir_convert(ir_add(scaled(product, get_arg(args, "alpha")), added), x->dtype);
}

static value *addmm(op_args args) {
    value *a = get_tensor(args, "mat1"), *b = get_tensor(args, "mat2");
    require_ranks(a, b, 2);
    return add_product(args, a, b);
}

static value *baddbmm(op_args args) {
    value *a = get_tensor(args, "batch1"), *b = get_tensor(args, "batch2");
    require_batches(a, b);
    return add_product(args, a, b);
}

/* A sum of products is one product, of the matrices laid side by side. */
static value *addbmm(op_args args) {
    value *a = get_tensor(args, "batch1"), *b = get_tensor(args, "batch2");
    require_batches(a, b);
    REQUIRE(column_count(a) == row_count(b), FG_ERROR_SHAPE, "shapes %s and %s cannot be multiplied",
            shape_text(a->shape), shape_text(b->shape));
    return add_product(args, CALL("flatten", ir_transpose(a, 0, 1), 1), CALL("flatten", b, 0, 1));
}

/* Letters: n the inputs' rows, i and j their features, and o the output's. */
static value *bilinear(op_args args) {
    value *a = get_tensor(args, "input1"), *b = get_tensor(args, "input2");
    value *weight = get_tensor(args, "weight"), *bias = get_tensor(args, "bias");
    require_rank(weight, "weight", 3, 3);
    require_rank(a, "input1", 1, MAX_RANK);
    shape batch = shape_without(a->shape, a->shape.rank - 1);
    require_shape(a, "input1", shape_joined(batch, SHAPE(weight->shape.at[1])));
    require_shape(b, "input2", shape_joined(batch, SHAPE(weight->shape.at[2])));
    require_same_dtype(a, weight);
    require_same_dtype(b, weight);
    value *halfway =
        ir_contract(ir_reshape(a, SHAPE(shape_count(batch), column_count(a))), weight, "ni,oij->noj");
    value *y = ir_contract(halfway, ir_reshape(b, SHAPE(shape_count(batch), column_count(b))), "noj,nj->no");
    if (bias) {
        require_shape(bias, "bias", SHAPE(weight->shape.at[0]));
        y = ir_add(y, bias);
    }
    return ir_reshape(y, shape_joined(batch, SHAPE(weight->shape.at[0])));
}

static value *linear(op_args args) {
    value *x = get_tensor(args, "input"), *weight = get_tensor(args, "weight"),
          *bias = get_tensor(args, "bias");
    require_rank(x, "input", 1, MAX_RANK);
    require_rank(weight, "weight", 1, 2);
    REQUIRE(column_count(x) == column_count(weight), FG_ERROR_SHAPE,
            "input of shape %s and weight of shape %s must have the same last size", shape_text(x->shape),
            shape_text(weight->shape));
    value *y = wide_product(x, transposed_if(weight->shape.rank == 2, weight));
    if (bias) {
        require_same_dtype(x, bias);
        y = ir_add(y, addend(bias, "bias", y));
    }
    return ir_convert(y, x->dtype);
}

static value *cross(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "other");
    require_rank(a, "input", 1, MAX_RANK);
    require_rank(b, "other", a->shape.rank, a->shape.rank);
    require_same_dtype(a, b);
    int dim = wrap_dim(get_int(args, "dim"), a->shape.rank);
    REQUIRE(a->shape.at[dim] == 3 && b->shape.at[dim] == 3, FG_ERROR_SHAPE,
            "dim %d of shapes %s and %s must have size 3", dim, shape_text(a->shape), shape_text(b->shape));
    value *components[3];
    for (int i = 0; i < 3; i++) {
        value *ahead = ir_mul(ir_narrow(a, dim, (i + 1) % 3, 1), ir_narrow(b, dim, (i + 2) % 3, 1));
        value *behind = ir_mul(ir_narrow(a, dim, (i + 2) % 3, 1), ir_narrow(b, dim, (i + 1) % 3, 1));
        components[i] = ir_sub(ahead, behind);
    }
    return ir_concat(tuple(components, 3), dim);
}

/* An einsum's equation, as it is read. The dims under "..." get letters that the equation does not use. */
typedef struct einsum_reader {
    const char *equation, *next;
    const char *spare; /* the letters for the longest "..." there could be */
    int ellipsis_rank; /* of the longest so far */
    int uses['z' + 1]; /* by letter */
    int64_t size['z' + 1];
} einsum_reader;

static const char ALPHABET[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

static einsum_reader start_reading(const char *given) {
    einsum_reader reader = {.equation = given, .next = "", .spare = ""};
    for (const char *c = given; *c; c++)
        if (*c != ' ')
            reader.next = format("%s%c", reader.next, *c);
    for (const char *letter = ALPHABET; *letter; letter++)
        if (!strchr(given, *letter))
            reader.spare = format("%s%c", reader.spare, *letter);
    return reader;
}

static const char *ellipsis_letters(const einsum_reader *reader, int rank) {
    int spare = (int)strlen(reader->spare);
    REQUIRE(rank <= spare, FG_ERROR_LIMIT, "the equation leaves too few letters for the dims under \"...\"");
    return reader->spare + spare - rank;
}

static bool skip(einsum_reader *reader, const char *token) {
    bool found = strncmp(reader->next, token, strlen(token)) == 0;
    reader->next += found ? strlen(token) : 0;
    return found;
}

static const char *read_letters(einsum_reader *reader) {
    const char *letters = format("%.*s", (int)strspn(reader->next, ALPHABET), reader->next);
    reader->next += strlen(letters);
    return letters;
}

/* The letters of an operand, or of the result if `x` is NULL. */
static const char *read_subscripts(einsum_reader *reader, const value *x) {
    const char *head = read_letters(reader);
    if (!skip(reader, "..."))
        return head;
    const char *tail = read_letters(reader);
    int covered =
        x ? (int)max_i64(0, x->shape.rank - (int64_t)(strlen(head) + strlen(tail))) : reader->ellipsis_rank;
    reader->ellipsis_rank = (int)max_i64(reader->ellipsis_rank, covered);
    return format("%s%s%s", head, ellipsis_letters(reader, covered), tail);
}

/* Makes each repeated letter one dim. */
static term take_diagonals(term t) {
    for (int dim = 1; t.letters[dim - 1] && t.letters[dim]; dim++) {
        int first = dim_of(t.letters, t.letters[dim]);
        if (first == dim)
            continue;
        REQUIRE(t.x->shape.at[first] == t.x->shape.at[dim], FG_ERROR_SHAPE,
                "subscript %c is repeated for dims of different sizes", t.letters[dim]);
        t = (term){CALL("diagonal", t.x, 0, first, dim),
                   format("%s%c", without(without(t.letters, dim), first), t.letters[dim])};
        dim = 0;
    }
    return t;
}

static term read_operand(einsum_reader *reader, value *x) {
    const char *letters = read_subscripts(reader, x);
    REQUIRE((int)strlen(letters) == x->shape.rank, FG_ERROR_SHAPE,
            "\"%s\" has %zu subscripts for an operand of shape %s", reader->equation, strlen(letters),
            shape_text(x->shape));
    for (int dim = 0; letters[dim]; dim++) {
        int letter = (unsigned char)letters[dim];
        int64_t size = x->shape.at[dim], known = reader->uses[letter]++ ? reader->size[letter] : 1;
        REQUIRE(size == known || size == 1 || known == 1, FG_ERROR_SHAPE,
                "dim %d of the operand of shape %s does not broadcast with an earlier size of %s", dim,
                shape_text(x->shape), size_text(known));
        reader->size[letter] = size == 1 ? known : size;
    }
    return take_diagonals((term){x, letters});
}

/* With no "->", the result has the dims under "...", then the letters that occur once, in order. */
static const char *read_result(einsum_reader *reader) {
    const char *letters = ellipsis_letters(reader, reader->ellipsis_rank);
    if (skip(reader, "->"))
        letters = read_subscripts(reader, NULL);
    else
        for (const char *letter = ALPHABET; *letter; letter++)
            if (reader->uses[(int)*letter] == 1 && !strchr(letters, *letter))
                letters = format("%s%c", letters, *letter);
    REQUIRE(!*reader->next, FG_ERROR_ARGUMENT, "\"%s\" should end before \"%s\", given its operands",
            reader->equation, reader->next);
    for (int dim = 0; letters[dim]; dim++)
        REQUIRE(reader->uses[(int)letters[dim]] && dim_of(letters, letters[dim]) == dim, FG_ERROR_ARGUMENT,
                "the result's subscript %c must occur in an operand, and once in the result", letters[dim]);
    return letters;
}

/* The letters of `a` and `b` that are among `needed`, each once. */
static const char *surviving_letters(term a, term b, const char *needed) {
    const char *kept = "";
    for (const char *letter = format("%s%s", a.letters, b.letters); *letter; letter++)
        if (strchr(needed, *letter) && !strchr(kept, *letter))
            kept = format("%s%c", kept, *letter);
    return kept;
}

/* One operand alone, as in "ij->ji", is a view unless it is summed. */
static value *rearrange(term t, const char *result) {
    t = sum_unneeded(t, result);
    shape order = {0};
    for (const char *letter = result; *letter; letter++)
        shape_push(&order, dim_of(t.letters, *letter));
    return CALL("permute", t.x, order);
}

static term *read_operands(einsum_reader *reader, values operands) {
    REQUIRE(operands.count > 0, FG_ERROR_ARGUMENT, "there are no operands");
    term *terms = NEW(term, operands.count);
    for (int i = 0; i < operands.count; i++) {
        REQUIRE(i == 0 || skip(reader, ","), FG_ERROR_ARGUMENT, "\"%s\" is not an equation for %d operands",
                reader->equation, operands.count);
        terms[i] = read_operand(reader, operands.at[i]);
    }
    return terms;
}

static bool varies_along(term t, char letter) {
    return dim_of(t.letters, letter) >= 0 && t.x->shape.at[dim_of(t.letters, letter)] != 1;
}

/* PyTorch lowers an einsum only by way of the matrix product in its last step, if that sums anything. */
static autocast_class einsum_autocast(op_args args) {
    einsum_reader reader = start_reading(get_string(args, "equation"));
    values operands = get_tensors(args, "operands");
    const term *terms = read_operands(&reader, operands), *last = &terms[operands.count - 1];
    const char *result = read_result(&reader);
    for (const term *earlier = terms; earlier < last; earlier++)
        for (const char *letter = last->letters; *letter; letter++)
            if (!strchr(result, *letter) && varies_along(*earlier, *letter) && varies_along(*last, *letter))
                return AUTOCAST_LOWER;
    return AUTOCAST_WIDEST;
}

/* Operands are multiplied from left to right, and each letter is summed as soon as nothing else needs it. */
static value *einsum(op_args args) {
    values operands = get_tensors(args, "operands");
    int count = operands.count;
    einsum_reader reader = start_reading(get_string(args, "equation"));
    const term *terms = read_operands(&reader, operands);
    const char *result = read_result(&reader);
    if (count == 1)
        return rearrange(terms[0], result);
    term product = terms[0];
    for (int i = 1; i < count; i++) {
        const char *needed = result;
        for (int later = i + 1; later < count; later++)
            needed = format("%s%s", needed, terms[later].letters);
        const char *letters = i + 1 < count ? surviving_letters(product, terms[i], needed) : result;
        product = (term){multiply(product, terms[i], letters), letters};
    }
    return product.x;
}

#define ADDED_BATCHES "input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1"

static const op rows[] = {
    {"matmul", "input: Tensor, other: Tensor", OP_COMPLEX, .autocast = AUTOCAST_LOWER, .decompose = matmul},
    {"mm", "input: Tensor, mat2: Tensor", OP_COMPLEX, .autocast = AUTOCAST_LOWER, .decompose = mm},
    {"bmm", "input: Tensor, mat2: Tensor", OP_COMPLEX, .autocast = AUTOCAST_LOWER, .decompose = bmm},
    {"addmm", "input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1", OP_COMPLEX,
     .autocast = AUTOCAST_LOWER, .decompose = addmm},
    {"baddbmm", ADDED_BATCHES, OP_COMPLEX, .autocast = AUTOCAST_LOWER, .decompose = baddbmm},
    {"addbmm", ADDED_BATCHES, OP_COMPLEX, .autocast = AUTOCAST_LOWER, .decompose = addbmm},
    {"mv", "input: Tensor, vec: Tensor", OP_COMPLEX, .decompose = mv},
    {"dot", "input: Tensor, tensor: Tensor", OP_COMPLEX, .decompose = dot},
    {"outer", "input: Tensor, vec2: Tensor", OP_COMPLEX, .decompose = outer},
    {"linear", "input: Tensor, weight: Tensor, bias: Tensor? = None", OP_COMPLEX, .autocast = AUTOCAST_LOWER,
     .decompose = linear},
    {"bilinear", "input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor? = None",
     OP_WIDEN | OP_COMPLEX, .decompose = bilinear},
    {"einsum", "equation: Str, operands: Tensors", OP_SEE_THROUGH | OP_COMPLEX, AUTOCAST_LOWER,
     .autocast_of = einsum_autocast, .decompose = einsum},
    {"linalg_cross", "input: Tensor, other: Tensor, *, dim: Int = -1", OP_COMPLEX, .decompose = cross},
};

const op_group products_ops = {"linalg", rows, LENGTH(rows), .takes_named_sizes = true};
