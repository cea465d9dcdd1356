/* Connectionist temporal classification (Graves and others, 2006): minus the log-probability of all the ways
 * to spell a target over time, with repeats and blanks.
 *
 * A target of L labels has 2 L + 1 states, which are its labels with a blank before, between and after them.
 * A loop over time keeps the log-probability of being in each state. Its derivative is the loop's own. */
#include "trace/loop_builder.h"
#include "trace/ops/idioms.h"

/* It stands for the logarithm of 0, and unlike -inf gives no nan in a derivative. */
static const double NEVER = -1e30;

/* i64[batch], from a tensor or a list. */
static value *lengths_of(op_args args, const char *name, int64_t batch) {
    arg given = get_arg(args, name);
    value *lengths = ir_flatten(given.tensor ? given.tensor : CALL("tensor", given, KEYWORD(dtype, FG_I64)));
    REQUIRE(!dtype_is_differentiable(lengths->dtype), FG_ERROR_DTYPE, "%s must be integers, but is %s", name,
            value_type_text(lengths));
    require_shape(lengths, name, SHAPE(batch));
    ir_ensure(ir_ge(lengths, 0), FG_ERROR_ARGUMENT, format("%s cannot be negative", name));
    return ir_convert(lengths, FG_I64);
}

/* A bound on the targets' lengths that is known without data. One that is longer than the input has no
 * spelling. */
static int64_t longest_target(op_args args, const value *targets, int64_t steps) {
    arg lengths = get_arg(args, "target_lengths");
    int64_t longest = lengths.kind == ARG_INTS ? 0 : steps;
    for (int i = 0; lengths.kind == ARG_INTS && i < lengths.count; i++)
        longest = max_i64(longest, lengths.ints[i]);
    return size_lesser(size_lesser(longest, steps), targets->shape.at[targets->shape.rank - 1]);
}

/* The class of each state, as [batch, states]. Targets come as rows, or all in one row. */
static value *classes_of_states(op_args args, value *lengths, shape sizes) {
    value *targets = ir_convert(get_tensor(args, "targets"), FG_I64);
    require_rank(targets, "targets", 1, 2);
    int64_t batch = sizes.at[1], width = targets->shape.at[targets->shape.rank - 1],
            blank = get_int(args, "blank");
    REQUIRE(blank >= 0 && size_below(blank, sizes.at[2]), FG_ERROR_ARGUMENT,
            "blank = %" PRId64 " is not a class", blank);
    value *starts = ir_sub(ir_scan(PRIM_SCAN_SUM, lengths, 0), lengths);
    if (targets->shape.rank == 2) {
        require_shape(targets, "targets", SHAPE(batch, width));
        starts = ir_mul(ir_iota(SHAPE(batch), 0, FG_I64), width);
    }
    ir_ensure(targets->shape.rank == 2 ? ir_le(lengths, width) : ir_eq(CALL("sum", lengths), width),
              FG_ERROR_SHAPE, "target_lengths does not fit the targets");

    int64_t state_count = size_add(size_mul(2, longest_target(args, targets, sizes.at[0])), 1);
    value *state = ir_iota(SHAPE(1, state_count), 1, FG_I64);
    value *place = ir_binary(PRIM_SHIFT_RIGHT, ARG(state), ARG(1)),
          *index = ir_add(ir_unsqueeze(starts, 1), place);
    value *labels =
        ir_reshape(ir_take(pad_dim(ir_flatten(targets), 0, 0, 1), 0, ir_flatten(index)), index->shape);
    value *is_label = ir_and(ir_ne(state, ir_mul(place, 2)), ir_lt(place, ir_unsqueeze(lengths, 1)));
    return checked_index(ir_where(is_label, labels, blank), sizes.at[2]);
}

/* At each state, what `x` has `distance` states before. */
static value *earlier(value *x, int64_t distance, arg fill) {
    return ir_narrow(ir_pad(x, SHAPE(0, distance), SHAPE(0, 0), fill), 1, 0, x->shape.at[1]);
}

static value *log_of_sum(values logarithms) {
    value *peak = NULL, *total = NULL;
    EACH (x, logarithms)
        peak = peak ? ir_maximum(peak, ir_detach(*x)) : ir_detach(*x);
    EACH (x, logarithms)
        total = ir_accumulate(total, ir_exp(ir_sub(*x, peak)));
    return ir_add(ir_log(total), peak);
}

/* A step stays in its state, takes the next, or skips a blank between labels that differ. `is_active` is
 * [time, batch, 1]. */
static value *last_states(value *log_probs, value *classes, value *is_active) {
    int64_t steps = log_probs->shape.at[0];
    value *emitted = ir_take(log_probs, 2, ir_broadcast(classes, shape_inserted(classes->shape, 0, steps)));
    value *may_skip = ir_ne(classes, earlier(classes, 2, ARG(-1)));
    value *first = ir_where(ir_eq(ir_iota(classes->shape, 1, FG_I64), 0), 0,
                            ir_full(classes->shape, emitted->dtype, NEVER));
    loop_builder loop =
        loop_begin((loop_call){LOOP_FOR, one(first), TUPLE(ir_maximum(emitted, NEVER), is_active), steps});
    value *now = loop.carries.at[0], *skipping = ir_where(may_skip, earlier(now, 2, ARG(NEVER)), NEVER);
    value *next = ir_add(log_of_sum(TUPLE(now, earlier(now, 1, ARG(NEVER)), skipping)), loop.slices.at[0]);
    return loop_end(&loop, one(ir_where(loop.slices.at[1], next, now))).at[0];
}

/* PyTorch's gradient takes `log_probs` for the result of a log_softmax, and has the probabilities added to
 * it, which that op's own gradient takes away again. Where a loss is infinite, its gradient is nan. */
static value *as_in_pytorch(value *losses, value *log_probs, value *is_impossible, bool zeroes) {
    value *history = ir_add(losses, CALL("sum", ir_exp(log_probs), SHAPE(0, 2)));
    value *factor = ir_where(is_impossible, zeroes ? 0 : NAN, ir_like(losses, 1));
    return ir_graft(ir_where(is_impossible, zeroes ? 0 : INFINITY, losses), ir_mul(history, factor),
                    ir_mul(losses, factor));
}

static value *ctc_loss(op_args args) {
    value *input = get_tensor(args, "log_probs");
    require_floating(input, "log_probs");
    require_rank(input, "log_probs", 2, 3);
    REQUIRE(size_below(0, shape_count(input->shape)), FG_ERROR_SHAPE, "log_probs cannot be empty");
    value *log_probs = input->shape.rank == 2 ? ir_unsqueeze(input, 1) : input;
    int64_t steps = log_probs->shape.at[0], batch = log_probs->shape.at[1];
    value *durations = lengths_of(args, "input_lengths", batch),
          *lengths = lengths_of(args, "target_lengths", batch);
    ir_ensure(ir_le(durations, steps), FG_ERROR_SHAPE, "input_lengths cannot exceed the length of log_probs");
    value *is_active = ir_lt(ir_iota(SHAPE(steps, 1, 1), 0, FG_I64), ir_unsqueeze(durations, 1));
    log_probs = ir_where(is_active, log_probs, NEVER);

    value *states = last_states(log_probs, classes_of_states(args, lengths, log_probs->shape), is_active);
    value *end = ir_unsqueeze(ir_mul(lengths, 2), 1), *in_blank = ir_take(states, 1, end);
    value *in_label = ir_take(earlier(states, 1, ARG(NEVER)), 1, end);
    value *losses = ir_neg(ir_squeeze(log_of_sum(TUPLE(in_blank, in_label)), 1));
    value *is_impossible = ir_or(ir_gt(losses, -NEVER / 2), ir_gt(lengths, durations));
    losses = as_in_pytorch(losses, log_probs, is_impossible, get_bool(args, "zero_infinity"));

    enum { NONE, SUM, MEAN };
    switch (get_choice(args, "reduction", "none, sum, mean")) {
    case SUM: return CALL("sum", losses);
    case MEAN: return CALL("mean", ir_div(losses, ir_maximum(lengths, 1)));
    default: return input->shape.rank == 2 ? CALL("sum", losses) : losses;
    }
}

/* Its loop must be in the open before derivatives are taken. */
static const op rows[] = {
    {"ctc_loss",
     "log_probs: Tensor, targets: Data, input_lengths: Any, target_lengths: Any, blank: Int = 0, "
     "reduction: Str = \"mean\", zero_infinity: Bool = False",
     OP_WIDEN | OP_SEE_THROUGH, AUTOCAST_F32, .decompose = ctc_loss},
};

const op_group ctc_ops = {"losses", rows, LENGTH(rows), .takes_named_sizes = true};
