/* Losses. Each makes a loss for every element or sample, in f32 or f64, and then reduces them. */
#include "trace/ops/idioms.h"

typedef enum reduction { NONE, SUM, MEAN } reduction;

static reduction reduction_of(op_args args) {
    return (reduction)get_choice(args, "reduction", "none, sum, mean");
}

/* A mean divides by the sum of `weights`, or if they are NULL by the number of losses. */
static value *reduce_losses(value *losses, reduction how, value *weights, fg_dtype dtype) {
    if (how == MEAN && !weights)
        losses = CALL("mean", losses);
    else if (how == MEAN)
        losses = ir_div(CALL("sum", losses), CALL("sum", weights));
    else if (how == SUM)
        losses = CALL("sum", losses);
    return dtype_is_float(dtype) ? ir_convert(losses, dtype) : losses;
}

static value *weighted(value *losses, value *weight) {
    return weight ? ir_mul(losses, weight) : losses;
}

/* A regression: input and target broadcast and promote, and so does a weight of the input's shape. */
typedef struct regression {
    value *error, *weight;
    fg_dtype dtype; /* of the result */
} regression;

static regression regression_of(op_args args, value *weight) {
    value *input = get_tensor(args, "input"), *target = get_tensor(args, "target");
    regression r = {.weight = widened(weight), .dtype = promote_dtypes(input->dtype, target->dtype)};
    r.error = ir_sub(widened(ir_convert(input, r.dtype)), widened(ir_convert(target, r.dtype)));
    if (weight) {
        require_shape(weight, "weight", input->shape);
        r.dtype = promote_dtypes(r.dtype, weight->dtype);
    }
    return r;
}

static value *mse_loss(op_args args) {
    regression r = regression_of(args, get_tensor(args, "weight"));
    require_floating(r.error, "input or target");
    return reduce_losses(weighted(CALL("square", r.error), r.weight), reduction_of(args), r.weight, r.dtype);
}

static value *l1_loss(op_args args) {
    regression r = regression_of(args, get_tensor(args, "weight"));
    return reduce_losses(weighted(ir_abs(r.error), r.weight), reduction_of(args), r.weight, r.dtype);
}

/* A parabola up to `knee`, and from there a line with that `slope`. */
static value *rounded_magnitude(value *error, double knee, double slope) {
    require_floating(error, "input or target");
    value *magnitude = ir_abs(error), *far = ir_ge(magnitude, knee);
    value *near = ir_where(far, 0, error); /* or an infinite error would have a gradient of 0 * inf */
    value *parabola = ir_mul(CALL("square", near), slope == knee ? 0.5 : 0.5 * slope / knee);
    return isinf(knee) ? parabola : ir_where(far, ir_mul(ir_sub(magnitude, 0.5 * knee), slope), parabola);
}

static value *smooth_l1_loss(op_args args) {
    double beta = get_float(args, "beta");
    REQUIRE(beta >= 0, FG_ERROR_ARGUMENT, "beta cannot be negative, but is %g", beta);
    regression r = regression_of(args, NULL);
    value *losses = beta == 0 ? ir_abs(r.error) : rounded_magnitude(r.error, beta, 1);
    return reduce_losses(losses, reduction_of(args), NULL, r.dtype);
}

/* Unlike the others, it has the input's dtype, and its mean does not count the weights. */
static value *huber_loss(op_args args) {
    value *input = get_tensor(args, "input"), *weight = get_tensor(args, "weight");
    double delta = get_float(args, "delta");
    REQUIRE(delta > 0, FG_ERROR_ARGUMENT, "delta must be positive, but is %g", delta);
    require_floating(input, "input");
    regression r = regression_of(args, weight);
    fg_dtype dtype = weight ? promote_dtypes(input->dtype, weight->dtype) : input->dtype;
    return reduce_losses(weighted(rounded_magnitude(r.error, delta, delta), r.weight), reduction_of(args),
                         NULL, dtype);
}

static value *kl_div(op_args args) {
    value *input = get_tensor(args, "input"), *target = get_tensor(args, "target");
    require_floating(input, "input");
    require_floating(target, "target");
    int how = get_choice(args, "reduction", "none, sum, mean, batchmean");
    fg_dtype dtype = RESULT_DTYPE(input, target);
    value *x = widened(ir_convert(input, dtype)), *t = widened(ir_convert(target, dtype));
    value *losses = get_bool(args, "log_target") ? ir_mul(ir_exp(t), ir_sub(t, x))
                                                 : ir_sub(CALL("xlogy", t, t), ir_mul(t, x));
    if (how <= MEAN)
        return reduce_losses(losses, (reduction)how, NULL, dtype);
    return ir_convert(ir_div(CALL("sum", losses), input->shape.rank ? input->shape.at[0] : 1), dtype);
}

/* The dim of the classes in scores of shape [classes] or [batch, classes, ...]. */
static int class_dim(const value *scores) {
    require_floating(scores, "input");
    require_rank(scores, "input", 1, MAX_RANK);
    return scores->shape.rank > 1;
}

/* The weights of the classes, laid along their dim; or NULL. */
static value *class_weights(value *weight, const value *scores) {
    if (!weight)
        return NULL;
    require_shape(weight, "weight", SHAPE(scores->shape.at[class_dim(scores)]));
    return along_dim(widened(weight), class_dim(scores), scores->shape.rank);
}

/* Each sample's entry of `x`, at its label. */
static value *at_labels(value *x, int dim, value *labels) {
    return ir_squeeze(ir_take(x, dim, ir_unsqueeze(labels, dim)), dim);
}

/* A classification by labels. The last three have an entry for each sample. */
typedef struct labelling {
    value *scores;
    int dim;
    value *class_weight; /* NULL for all 1 */
    value *counted;      /* false where the label is `ignore_index` */
    value *labels;       /* checked, and 0 where they are not counted */
    value *weight;       /* NULL for all 1 */
} labelling;

static labelling labelling_of(op_args args) {
    value *scores = get_tensor(args, "input"), *target = get_tensor(args, "target");
    labelling l = {.scores = widened(scores), .dim = class_dim(scores)};
    REQUIRE(target->dtype == FG_I64 || target->dtype == FG_U8, FG_ERROR_DTYPE,
            "labels must be i64 or u8, but are %s", value_type_text(target));
    if (scores->shape.rank == 1 && shape_equal(target->shape, SHAPE(1)))
        target = ir_squeeze(target, 0);
    require_shape(target, format("for an input of shape %s, target", shape_text(scores->shape)),
                  shape_without(scores->shape, l.dim));
    target = ir_convert(target, FG_I64);
    l.counted = ir_ne(target, get_arg(args, "ignore_index"));
    l.labels = checked_index(ir_where(l.counted, target, 0), scores->shape.at[l.dim]);
    value *weight = get_tensor(args, "weight");
    if (weight) {
        require_same_dtype(scores, weight);
        l.class_weight = class_weights(weight, scores);
        l.weight = at_labels(ir_broadcast(l.class_weight, scores->shape), l.dim, l.labels);
    }
    return l;
}

/* Masking comes last, so that an ignored sample has no
 * gradient even when the mean divides by 0. */
static value *reduce_counted(const labelling *l, value *losses, op_args args) {
    value *weights = ir_where(l->counted, l->weight ? l->weight : ir_like(losses, 1), 0);
    return reduce_losses(ir_where(l->counted, losses, 0), reduction_of(args), weights,
                         get_tensor(args, "input")->dtype);
}

static value *nll_loss(op_args args) {
    labelling l = labelling_of(args);
    return reduce_counted(&l, weighted(ir_neg(at_labels(l.scores, l.dim, l.labels)), l.weight), args);
}

/* log(softmax(x)) is x - peak - log_total. The two stay apart, since their sum would round the smaller away.
 */
typedef struct normalizer {
    value *peak, *log_total;
} normalizer;

static normalizer normalizer_of(value *x, int dim) {
    value *peak = ir_reduce_keeping(PRIM_REDUCE_MAX, ir_detach(x), SHAPE(dim));
    return (normalizer){peak,
                        ir_log(ir_reduce_keeping(PRIM_REDUCE_SUM, ir_exp(ir_sub(x, peak)), SHAPE(dim)))};
}

/* label_surprise(x, dim, labels) is -log(softmax(x)) at the labels. Neither it nor its gradient forms any
 * other tensor of x's size. */
static value *label_surprise(op_args args) {
    value *x = get_tensor(args, "x");
    int dim = checked_dim(get_arg(args, "dim"), x);
    normalizer by = normalizer_of(x, dim);
    value *score = ir_sub(at_labels(x, dim, get_tensor(args, "labels")), ir_squeeze(by.peak, dim));
    return ir_sub(ir_squeeze(by.log_total, dim), score);
}

static values label_surprise_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *x = operand_of(n, 0);
    int dim = (int)get_int(n, "dim");
    normalizer by = normalizer_of(x, dim);
    value *probability = ir_exp(ir_sub(ir_sub(x, by.peak), by.log_total));
    fg_dtype narrow = position_dtype(x->shape.at[dim]);
    value *is_label =
        ir_eq(ir_iota(x->shape, dim, narrow), ir_unsqueeze(ir_convert(get_tensor(n, "labels"), narrow), dim));
    return TUPLE(
        ir_mul(ir_where(is_label, ir_sub(probability, 1), probability), ir_unsqueeze(cotangents[0], dim)),
        NULL);
}

/* The sum over the classes of -log(softmax(scores)), times `shares` if they are not NULL. */
static value *total_surprise(value *scores, int dim, value *shares) {
    return ir_neg(CALL("sum", weighted(CALL("log_softmax", scores, dim), shares), dim));
}

static value *cross_entropy_with_probabilities(op_args args, double smoothing) {
    value *scores = get_tensor(args, "input"), *target = get_tensor(args, "target"),
          *weight = get_tensor(args, "weight");
    int dim = class_dim(scores);
    require_floating(target, "a target of the input's shape");
    REQUIRE(get_int(args, "ignore_index") < 0, FG_ERROR_ARGUMENT,
            "ignore_index is for labels, not probabilities");
    fg_dtype dtype = RESULT_DTYPE(scores, target, weight);
    value *shares = widened(target);
    if (smoothing > 0)
        shares =
            ir_add(ir_mul(shares, 1 - smoothing), over_size(smoothing, scores->shape.at[dim], shares->dtype));
    value *losses = total_surprise(widened(scores), dim, weighted(shares, class_weights(weight, scores)));

    // With no classes no sample counts, so the mean is nan.
    int64_t counts = size_surely_at_most(1, scores->shape.at[dim]) ? 1 : size_min(scores->shape.at[dim], 1);
    return reduce_losses(losses, reduction_of(args), counts == 1 ? NULL : ir_mul(ir_like(losses, 1), counts),
                         dtype);
}

static value *cross_entropy(op_args args) {
    double smoothing = get_float(args, "label_smoothing");
    REQUIRE(smoothing <= 1, FG_ERROR_ARGUMENT, "label_smoothing must be from 0 to 1, but is %g", smoothing);
    if (shape_equal(get_tensor(args, "input")->shape, get_tensor(args, "target")->shape))
        return cross_entropy_with_probabilities(args, smoothing);
    labelling l = labelling_of(args);
    value *losses = weighted(CALL("label_surprise", l.scores, l.dim, l.labels), l.weight);
    if (smoothing > 0) {
        value *spread = ir_mul(total_surprise(l.scores, l.dim, l.class_weight),
                               over_size(smoothing, l.scores->shape.at[l.dim], l.scores->dtype));
        losses = ir_add(ir_mul(losses, 1 - smoothing), spread);
    }
    return reduce_counted(&l, losses, args);
}

/* The cross entropy of the probability `p`. As in PyTorch, each logarithm is at least -100, and the slope
 * divides by at least 1e-12. */
static value *binary_surprise(op_args args) {
    value *p = get_tensor(args, "p"), *target = get_tensor(args, "target");
    value *if_false = ir_mul(ir_sub(target, 1), ir_maximum(ir_unary(PRIM_LOG1P, ir_neg(p)), -100));
    return ir_sub(if_false, ir_mul(target, ir_maximum(ir_log(p), -100)));
}

static value *binary_surprise_slope(const node *n, int operand, value *d) {
    value *p = get_tensor(n, "p"), *complement = ir_sub(1, p);
    if (operand == 1)
        return ir_mul(d, ir_log(ir_div(complement, p)));
    return ir_div(ir_mul(d, ir_sub(p, get_arg(n, "target"))), CALL("clamp", ir_mul(p, complement), 1e-12));
}

/* The same, where the probability is sigmoid(x). */
static value *logit_surprise(op_args args) {
    value *x = get_tensor(args, "x"), *target = get_tensor(args, "target"),
          *pos_weight = get_tensor(args, "pos_weight");
    value *emphasis = pos_weight ? ir_add(ir_mul(ir_sub(pos_weight, 1), target), 1) : NULL;
    value *if_false = ir_mul(ir_sub(1, target), x);
    return ir_sub(if_false, weighted(CALL("logsigmoid", x), emphasis));
}

static value *logit_surprise_slope(const node *n, int operand, value *d) {
    value *x = get_tensor(n, "x"), *target = get_tensor(n, "target"),
          *pos_weight = get_tensor(n, "pos_weight");
    if (operand == 0) {
        value *positive = weighted(target, pos_weight);
        value *emphasis = pos_weight ? ir_add(positive, ir_sub(1, target)) : NULL;
        return ir_mul(d, ir_sub(weighted(CALL("sigmoid", x), emphasis), positive));
    }
    if (operand == 2)
        return ir_mul(d, ir_neg(ir_mul(target, CALL("logsigmoid", x))));
    return ir_mul(d,
                  ir_neg(pos_weight ? ir_add(x, ir_mul(ir_sub(pos_weight, 1), CALL("logsigmoid", x))) : x));
}

/* A weight that broadcasts to the shape of `x`, in its dtype; or NULL. */
static value *element_weights(value *weight, const char *name, const value *x) {
    if (!weight)
        return NULL;
    REQUIRE(shape_equal(broadcast_shapes(weight->shape, x->shape), x->shape), FG_ERROR_SHAPE,
            "%s of shape %s does not broadcast to the input's, %s", name, shape_text(weight->shape),
            shape_text(x->shape));
    return ir_convert(weight, x->dtype);
}

static value *reduce_binary(value *losses, op_args args) {
    losses = weighted(losses, element_weights(get_tensor(args, "weight"), "weight", losses));
    return reduce_losses(losses, reduction_of(args), NULL, get_tensor(args, "target")->dtype);
}

static void require_binary_operands(const value *input, const value *target) {
    require_floating(input, "input");
    require_floating(target, "target");
    require_shape(target, "target", input->shape);
}

static value *checked_probability(value *p, const char *name) {
    p = widened(p);
    ir_ensure(ir_and(ir_ge(p, 0), ir_le(p, 1)), FG_ERROR_CHECK,
              format("all elements of %s must be between 0 and 1", name));
    return p;
}

static value *binary_cross_entropy(op_args args) {
    value *input = get_tensor(args, "input"), *target = get_tensor(args, "target");
    require_binary_operands(input, target);
    require_same_dtype(input, target);
    value *p = checked_probability(input, "input");
    return reduce_binary(CALL("binary_surprise", p, checked_probability(target, "target")), args);
}

static value *binary_cross_entropy_with_logits(op_args args) {
    value *x = get_tensor(args, "input"), *target = get_tensor(args, "target");
    require_binary_operands(x, target);
    x = widened(x);
    target = widened(target);
    value *pos_weight = element_weights(get_tensor(args, "pos_weight"), "pos_weight", x);
    return reduce_binary(CALL("logit_surprise", x, target, pos_weight), args);
}

/* The input of a margin loss, as [samples, classes]. */
static value *class_scores(op_args args) {
    value *x = get_tensor(args, "input");
    require_floating(x, "input");
    require_rank(x, "input", 0, 2);
    x = x->shape.rank == 2 ? x : ir_reshape(x, SHAPE(1, shape_count(x->shape)));
    REQUIRE(x->shape.at[1] > 0, FG_ERROR_SHAPE, "the input must have at least one class");
    return widened(x);
}

/* How far a rival's score comes within `margin` of the right one's, where it `counts`. A rival that is
 * exactly at the margin has no derivative. */
static value *shortfall(value *right, value *rival, double margin, value *counts) {
    value *excess = ir_add(ir_sub(margin, right), rival);
    return ir_where(ir_and(counts, ir_gt(excess, 0)), excess, 0);
}

static value *multi_margin_loss(op_args args) {
    value *x = class_scores(args), *target = get_tensor(args, "target"), *weight = get_tensor(args, "weight");
    int64_t power = get_int(args, "p"), classes = x->shape.at[1];
    REQUIRE(power == 1 || power == 2, FG_ERROR_ARGUMENT, "p must be 1 or 2, but is %" PRId64, power);
    require_shape(at_least_1d(target), "target", SHAPE(x->shape.at[0]));
    value *labels = checked_index(at_least_1d(target), classes), *column = ir_unsqueeze(labels, 1);
    value *is_rival = ir_ne(ir_iota(x->shape, 1, FG_I64), column);
    value *terms = shortfall(ir_take(x, 1, column), x, get_float(args, "margin"), is_rival);
    value *losses = CALL("mean", CALL("pow", terms, power), 1);
    if (weight) {
        require_shape(at_least_1d(weight), "weight", SHAPE(classes));
        losses = ir_mul(losses, ir_take(widened(at_least_1d(weight)), 0, labels));
    }
    return reduce_losses(ir_reshape(losses, target->shape), reduction_of(args), NULL,
                         get_tensor(args, "input")->dtype);
}

/* Each row of the target lists a sample's classes, up to its first -1. */
static value *multilabel_margin_loss(op_args args) {
    value *input = get_tensor(args, "input"), *x = class_scores(args), *target = get_tensor(args, "target");
    int64_t classes = x->shape.at[1];
    require_shape(at_least_1d(target), "target", at_least_1d(input)->shape);
    REQUIRE(target->dtype == FG_I64, FG_ERROR_DTYPE, "target must be i64, but is %s",
            value_type_text(target));
    target = ir_reshape(target, x->shape);
    ir_ensure(ir_and(ir_ge(target, -1), ir_lt(target, classes)), FG_ERROR_INDEX,
              "a target is neither a class nor -1");
    value *is_listed = ir_ge(ir_scan(PRIM_SCAN_MIN, target, 1), 0), *labels = ir_maximum(target, 0);
    value *is_label = ir_put(PRIM_PUT_MAX, ir_full(x->shape, FG_BOOL, false), 1, labels, is_listed);

    // The terms are [samples, labels, rivals].
    value *counts = ir_and(ir_unsqueeze(is_listed, 2), ir_unsqueeze(ir_not(is_label), 1));
    value *terms = shortfall(ir_unsqueeze(ir_take(x, 1, labels), 2), ir_unsqueeze(x, 1), 1, counts);
    value *losses = ir_div(ir_reduce(PRIM_REDUCE_SUM, terms, SHAPE(1, 2)), classes);
    return reduce_losses(input->shape.rank == 2 ? losses : ir_squeeze(losses, 0), reduction_of(args), NULL,
                         input->dtype);
}

/* A variance for each element, or one that the elements along some dim share. */
static value *variance_for(value *variance, const value *x) {
    int rank = x->shape.rank;
    if (rank > 0 && shape_equal(variance->shape, shape_without(x->shape, rank - 1)))
        return ir_unsqueeze(variance, rank - 1);
    REQUIRE(variance->shape.rank == rank &&
                shape_equal(broadcast_shapes(variance->shape, x->shape), x->shape),
            FG_ERROR_SHAPE, "var of shape %s does not fit an input of shape %s", shape_text(variance->shape),
            shape_text(x->shape));
    return variance;
}

/* As in PyTorch, the gradient reaches a variance that `eps` has replaced. */
static value *gaussian_nll_loss(op_args args) {
    regression r = regression_of(args, NULL);
    require_floating(r.error, "input or target");
    value *given = get_tensor(args, "var");
    value *variance = given ? widened(variance_for(given, get_tensor(args, "input")))
                            : ir_operand(get_arg(args, "var"), r.error->dtype);
    require_floating(variance, "var");
    ir_ensure(ir_not(ir_lt(variance, 0)), FG_ERROR_CHECK, "var has a negative entry");
    value *clamped = CALL("clamp", variance, get_float(args, "eps"));
    variance = ir_graft(clamped, variance, clamped);
    value *losses = ir_mul(ir_add(ir_log(variance), ir_div(CALL("square", r.error), variance)), 0.5);
    if (get_bool(args, "full"))
        losses = ir_add(losses, 0.5 * log(2 * M_PI));
    return reduce_losses(losses, reduction_of(args), NULL,
                         given ? promote_dtypes(r.dtype, given->dtype) : r.dtype);
}

/* Where PyTorch has its deprecated size_average and reduce, the rest is by keyword. */
#define PAIR "input: Tensor, target: Tensor, "
#define REDUCTION "reduction: Str = \"mean\""
#define WEIGHT "weight: Tensor? = None"
#define LABELLED PAIR WEIGHT ", *, ignore_index: Int = -100, " REDUCTION
#define LOSS(function) .autocast = AUTOCAST_F32, .decompose = function
#define ELEMENT_LOSS(function) .order = ORDER_OF_OPERANDS, LOSS(function)

static const op rows[] = {
    {"mse_loss", PAIR "*, " REDUCTION ", " WEIGHT, ELEMENT_LOSS(mse_loss)},
    {"l1_loss", PAIR "*, " REDUCTION ", " WEIGHT, OP_COMPLEX, ELEMENT_LOSS(l1_loss)},
    {"smooth_l1_loss", PAIR "*, " REDUCTION ", beta: Float = 1.0", ELEMENT_LOSS(smooth_l1_loss)},
    {"huber_loss", PAIR REDUCTION ", delta: Float = 1.0, " WEIGHT, ELEMENT_LOSS(huber_loss)},
    {"cross_entropy", LABELLED ", label_smoothing: Float = 0.0", LOSS(cross_entropy)},
    {"nll_loss", LABELLED, LOSS(nll_loss)},
    {"kl_div", PAIR "*, " REDUCTION ", log_target: Bool = False", ELEMENT_LOSS(kl_div)},
    {"binary_cross_entropy", PAIR WEIGHT ", *, " REDUCTION, ELEMENT_LOSS(binary_cross_entropy)},
    {"multi_margin_loss", PAIR "p: Int = 1, margin: Float = 1.0, weight: Data? = None, *, " REDUCTION,
     LOSS(multi_margin_loss)},
    {"multilabel_margin_loss", PAIR "*, " REDUCTION, LOSS(multilabel_margin_loss)},
    {"gaussian_nll_loss", PAIR "var: Operand, full: Bool = False, eps: Float = 1e-6, " REDUCTION,
     .order = ORDER_OF_OPERANDS, .decompose = gaussian_nll_loss},
    {"binary_cross_entropy_with_logits", PAIR WEIGHT ", *, " REDUCTION ", pos_weight: Tensor? = None",
     ELEMENT_LOSS(binary_cross_entropy_with_logits)},
    {"label_surprise", "x: Tensor, dim: Int, labels: Data", OP_INTERNAL, .decompose = label_surprise,
     .vjp = label_surprise_vjp, .batch = batch_shifting_dims},
    {"binary_surprise", "p: Tensor, target: Tensor", OP_POINTWISE | OP_INTERNAL, .decompose = binary_surprise,
     .slope = binary_surprise_slope},
    {"logit_surprise", "x: Tensor, target: Tensor, pos_weight: Tensor?", OP_POINTWISE | OP_INTERNAL,
     .decompose = logit_surprise, .slope = logit_surprise_slope},
};

const op_group losses_ops = {"losses", rows, LENGTH(rows), .takes_named_sizes = true};
