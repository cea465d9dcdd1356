/* Models and layers, against torch.nn. */
#include "support/calls.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef enum layer_case {
    LINEAR,
    CONV1D,
    CONV2D,
    CONV_TRANSPOSE,
    EMBEDDING,
    LAYER_NORM,
    RMS_NORM,
    GROUP_NORM,
    BATCH_NORM,
    SELF_ATTENTION,
    CROSS_ATTENTION,
    LSTM,
    GRU,
    LSTM_NETWORK,
    RNN_NETWORK,
    CASE_COUNT,
} layer_case;

#define ATTENTION_TENSORS "in_proj_weight[12, 4] in_proj_bias[12] out_proj.weight[4, 4] out_proj.bias[4] "

/* From PyTorch 2.13, in f64. The input is a wave of phase 0, and parameter k one of phase k + 1. The digest
 * is the dot product of the output with a wave of phase 100. */
static const struct {
    fg_shape input;
    const char *tensors;
    double digest;
} cases[CASE_COUNT] = {
    [LINEAR] = {{2, {2, 4}}, "weight[3, 4] bias[3] ", 1.2117837944227707},
    [CONV1D] = {{3, {2, 4, 7}}, "weight[6, 2, 3] bias[6] ", 1.9046751871461927},
    [CONV2D] = {{4, {1, 4, 4, 3}}, "weight[2, 4, 3, 2] bias[2] ", -8.631101862989588},
    [CONV_TRANSPOSE] = {{4, {1, 4, 2, 3}}, "weight[4, 3, 2, 2] bias[6] ", 3.3459665971847783},
    [EMBEDDING] = {{2, {2, 4}}, "weight[5, 3] ", 2.339418928879815},
    [LAYER_NORM] = {{3, {2, 3, 4}}, "weight[3, 4] bias[3, 4] ", 2.532812643522169},
    [RMS_NORM] = {{2, {2, 4}}, "weight[4] ", 1.5941975224219331},
    [GROUP_NORM] = {{3, {2, 4, 3}}, "weight[4] bias[4] ", 8.6874624514152},
    [BATCH_NORM] = {{3, {2, 4, 3}},
                    "weight[4] bias[4] running_mean[4] running_var[4] num_batches_tracked[] ",
                    8.880777001100487},
    [SELF_ATTENTION] = {{3, {2, 3, 4}}, ATTENTION_TENSORS, 0.6002259522627793},
    [CROSS_ATTENTION] = {{3, {2, 3, 4}}, ATTENTION_TENSORS, -1.5622059651063784},
    [LSTM] = {{2, {2, 4}},
              "weight_ih[12, 4] weight_hh[12, 3] bias_ih[12] bias_hh[12] ",
              -0.48355960669647235},
    [GRU] = {{2, {2, 4}}, "weight_ih[9, 4] weight_hh[9, 3] bias_ih[9] bias_hh[9] ", 0.18212563620378208},
    [LSTM_NETWORK] =
        {{3, {2, 200, 4}},
         "weight_ih_l0[12, 4] weight_hh_l0[12, 3] bias_ih_l0[12] bias_hh_l0[12] weight_ih_l0_reverse[12, 4] "
         "weight_hh_l0_reverse[12, 3] bias_ih_l0_reverse[12] bias_hh_l0_reverse[12] ",
         -0.8712879872268997},
    [RNN_NETWORK] = {{3, {3, 2, 4}},
                     "weight_ih_l0[3, 4] weight_hh_l0[3, 3] bias_ih_l0[3] bias_hh_l0[3] weight_ih_l1[3, 3] "
                     "weight_hh_l1[3, 3] "
                     "bias_ih_l1[3] bias_hh_l1[3] ",
                     -8.784614938986554},
};

static fg_module *add_case(fg_module *model, layer_case which) {
    switch (which) {
    case LINEAR: return fg_add_linear(model, "layer", 4, 3);
    case CONV1D: return fg_add_conv(model, "layer", 4, 6, FG_SHAPE(3), 2);
    case CONV2D: return fg_add_conv(model, "layer", 4, 2, FG_SHAPE(3, 2), 1);
    case CONV_TRANSPOSE: return fg_add_conv_transpose(model, "layer", 4, 6, FG_SHAPE(2, 2), 2);
    case EMBEDDING: return fg_add_embedding(model, "layer", 5, 3);
    case LAYER_NORM: return fg_add_layer_norm(model, "layer", FG_SHAPE(3, 4));
    case RMS_NORM: return fg_add_rms_norm(model, "layer", FG_SHAPE(4));
    case GROUP_NORM: return fg_add_group_norm(model, "layer", 2, 4);
    case BATCH_NORM: return fg_add_batch_norm(model, "layer", 4);
    case LSTM: return fg_add_lstm_cell(model, "layer", 4, 3);
    case GRU: return fg_add_gru_cell(model, "layer", 4, 3);
    case LSTM_NETWORK: return fg_add_lstm(model, "layer", 4, 3, 1, true);
    case RNN_NETWORK: return fg_add_rnn(model, "layer", 4, 3, 2, false);
    default: return fg_add_attention(model, "layer", 4, 2);
    }
}

static fg_tensor_proxy apply_case(const fg_module *layer, layer_case which, fg_tensor_proxy x) {
    switch (which) {
    case LINEAR: return fg_linear_layer(layer, x);
    case CONV1D:
    case CONV_TRANSPOSE: return fg_conv_layer(layer, x, fg_kw(stride, 2));
    case CONV2D: return fg_conv_layer(layer, x, fg_kw(padding, 1));
    case EMBEDDING: return fg_embedding_layer(layer, fg_argmax(x, 1));
    case LAYER_NORM: return fg_norm_layer(layer, x, fg_kw(eps, 0.1));
    case SELF_ATTENTION: return fg_attention_layer(layer, x, x, x, fg_kw(is_causal, true));
    case CROSS_ATTENTION: // in eval mode
        return fg_attention_layer(layer, fg_narrow(x, 1, 0, 2), fg_cos(x), x, fg_kw(dropout_p, 0.5));
    case LSTM: {
        fg_proxy_list first = fg_lstm_layer(layer, x, fg_none, fg_none);
        return fg_cat(fg_lstm_layer(layer, x, fg_at(first, 0), fg_at(first, 1)));
    }
    case GRU: return fg_gru_layer(layer, x, fg_gru_layer(layer, x, fg_none));
    case LSTM_NETWORK: return fg_at(fg_recurrent_layer(layer, x, fg_none, fg_kw(batch_first, true)), 0);
    case RNN_NETWORK:
        return fg_at(fg_recurrent_layer(layer, x, fg_ones(fg_ints(2, 2, 3), fg_kw(dtype, FG_F64)),
                                        fg_kw(nonlinearity, "relu")),
                     1);
    default: return fg_norm_layer(layer, x);
    }
}

typedef struct trial {
    layer_case which;
    fg_module *layer;
} trial;

BODY(forward) {
    const trial *t = context;
    fg_return(traced, apply_case(t->layer, t->which, args[0].proxy));
}

BODY(digest) {
    fg_return(traced, fg_sum(fg_mul(args[0], args[1])));
}

static fg_tensor *wave(fg_shape sizes, double phase) {
    return fill_with_wave(keep_tensor(fg_tensor_new(FG_F64, sizes, NULL)), phase);
}

static trial new_trial(layer_case which) {
    return (trial){which, add_case(keep_module(fg_module_new(FG_F64)), which)};
}

TEST_LOOP(a_layer_has_pytorchs_tensors_and_results, CASE_COUNT) {
    trial t = new_trial(_i);
    char listed[256] = "";
    for (int i = 0; i < fg_module_count(t.layer); i++) {
        fg_tensor *x = fg_module_get(t.layer, fg_module_name(t.layer, i));
        const char *sizes = strchr(tensor_text(x), '[');
        (void)sprintf(listed + strlen(listed), "%s%.*s] ", fg_module_name(t.layer, i),
                      (int)strcspn(sizes, "]"), sizes);
        if (fg_tensor_requires_grad(x))
            fill_with_wave(x, i + 1);
    }
    ck_assert_str_eq(listed, cases[_i].tensors);

    expect_success(fg_module_train(t.layer, _i != CROSS_ATTENTION));
    fg_tensor *y = result_of(JIT(forward, &t), INPUTS(wave(cases[_i].input, 0)));
    fg_tensor *got = result_of(JIT(digest, NULL), INPUTS(y, wave(fg_tensor_shape(y), 100)));
    ck_assert_double_eq_tol(fg_tensor_item(got), cases[_i].digest, 1e-10);
    ck_assert(fg_tensor_requires_grad(got));
}

/* A uniform distribution's largest element is near its bound; a normal one's is beyond that. */
static void expect_spread(const fg_module *model, const char *name, double deviation, bool uniform) {
    const fg_tensor *x = fg_module_get(model, name);
    const double *elements = fg_tensor_data(x), count = (double)fg_tensor_count(x);
    double sum = 0, squares = 0, largest = 0;
    for (int64_t i = 0; i < fg_tensor_count(x); i++) {
        sum += elements[i] / deviation;
        squares += pow(elements[i] / deviation, 2);
        largest = fmax(largest, fabs(elements[i] / deviation));
    }
    ck_assert_msg(fabs(sum / count) < 4 / sqrt(count) && fabs(squares / count - 1) < 5 / sqrt(count) &&
                      (largest <= sqrt(3)) == uniform,
                  "%s", name);
}

TEST(initial_values_have_pytorchs_distributions) {
    fg_module *model = keep_module(fg_module_new(FG_F64));
    fg_add_linear(model, "linear", 25, 1000);
    fg_add_conv(model, "conv", 8, 100, FG_SHAPE(3, 3), 2);
    fg_add_conv_transpose(model, "up", 100, 8, FG_SHAPE(2, 2), 2);
    fg_add_embedding(model, "table", 100, 100);
    fg_add_attention(model, "attention", 64, 4);
    fg_add_gru_cell(model, "cell", 10, 100);
    fg_add_batch_norm(model, "norm", 2);
    expect_spread(model, "linear.weight", sqrt(1.0 / 3 / 25), true);
    expect_spread(model, "linear.bias", sqrt(1.0 / 3 / 25), true);
    expect_spread(model, "conv.weight", sqrt(1.0 / 3 / 36), true);
    expect_spread(model, "up.weight", sqrt(1.0 / 3 / 16), true);
    expect_spread(model, "table.weight", 1, false);
    expect_spread(model, "attention.in_proj_weight", sqrt(2.0 / (64 + 192)), true);
    expect_spread(model, "attention.out_proj.weight", sqrt(1.0 / 3 / 64), true);
    expect_spread(model, "cell.weight_ih", sqrt(1.0 / 3 / 100), true);
    expect_tensor(fg_module_get(model, "norm.weight"), "f64[2] requires_grad [1, 1]");
    expect_tensor(fg_module_get(model, "norm.running_var"), "f64[2] [1, 1]");
}

TEST(the_seed_decides_the_initial_values) {
    fg_seed(5);
    trial first = new_trial(LINEAR), second = new_trial(LINEAR);
    fg_seed(5);
    ck_assert_double_eq(module_distance(first.layer, new_trial(LINEAR).layer), 0);
    ck_assert_double_gt(module_distance(first.layer, second.layer), 0);
}

TEST(train_and_eval_modes_reach_submodules_and_are_guarded) {
    fg_module *model = keep_module(fg_module_new(FG_F64));
    trial t = {BATCH_NORM, fg_add_batch_norm(fg_add_module(model, "block"), "norm", 1)};
    fg_function *f = JIT(forward, &t);
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_F64, FG_SHAPE(2, 1), (double[]){0, 20}));
    expect_tensor(result_of(f, &x, 1), "f64[2, 1] requires_grad [[-1], [1]]");
    expect_success(fg_module_train(model, false));
    expect_tensor(result_of(f, &x, 1), "f64[2, 1] requires_grad [[-0.218739], [4.15605]]");
    expect_tensor(fg_module_get(model, "block.norm.running_mean"), "f64[1] [1]");
    expect_success(fg_module_train(t.layer, true));
    expect_success(fg_module_freeze(model, true));
    expect_tensor(result_of(f, &x, 1), "f64[2, 1] [[-1], [1]]");
    expect_tensor(fg_module_get(model, "block.norm.num_batches_tracked"), "i64[] 2");
}

TEST(a_tensor_can_be_replaced_or_removed) {
    trial t = new_trial(LINEAR);
    fg_function *f = JIT(forward, &t);
    fg_tensor *x = REALS(1, 2, 3, 4);
    result_of(f, &x, 1);
    expect_success(fg_module_set(t.layer, "bias", NULL));
    expect_success(
        fg_module_set(t.layer, "weight", keep_tensor(fg_tensor_as_strided(x, FG_SHAPE(1, 4), NULL, 0))));
    fg_tensor *y = result_of(f, &x, 1);
    expect_tensor(y, "f64[1] requires_grad [30]");
    ck_assert_int_eq(fg_module_count(t.layer), 1);
    expect_failure(fg_module_set(t.layer, "bias", y), FG_ERROR_AUTOGRAD, "'bias'|leaf");
    expect_null(fg_module_get(t.layer, "wieght"), FG_ERROR_ARGUMENT, "'wieght'|'weight'");
}

TEST_LOOP(the_first_error_in_building_sticks, 6) {
    const char *messages[] = {"already has a 'first'",    "fg_add_conv(\"x\"): 5 channels|2 groups",
                              "'x.weight'|negative size", "4 channels|0 heads",
                              "`name` is NULL",           "cannot have 99 dims"};
    fg_module *model = keep_module(fg_module_new(FG_F64));
    trial t = {LINEAR, fg_add_linear(model, "first", 1, 1)};
    switch (_i) {
    case 0: fg_add_parameter(model, "first", FG_SHAPE(1)); break;
    case 1: fg_add_conv(model, "x", 5, 4, FG_SHAPE(3), 2); break;
    case 2: fg_add_linear(model, "x", -1, 4); break;
    case 3: fg_add_attention(model, "x", 4, 0); break;
    case 4: fg_add_module(model, NULL); break;
    default: fg_add_layer_norm(model, "x", (fg_shape){99});
    }
    ck_assert_ptr_null(fg_add_linear(fg_add_module(model, "later"), "last", 1, 1));
    fg_status status = fg_module_status(model);
    ck_assert_int_ne(status, FG_OK);
    expect_null(fg_optimizer_new(model, FG_SGD, 1), status, messages[_i]);
    expect_failure(status_of(JIT(forward, &t), INPUTS(REALS(1))), status, messages[_i]);
}

TEST(a_misapplied_layer_is_named_with_the_users_line) {
    trial t = new_trial(LINEAR);
    expect_failure(status_of(JIT(forward, &t), INPUTS(REALS(1, 2))), FG_ERROR_SHAPE,
                   "module_test.c:|layer: |[2]");
    t.which = RMS_NORM;
    expect_failure(status_of(JIT(forward, &t), INPUTS(REALS(1, 2))), FG_ERROR_ARGUMENT,
                   "fg_linear_layer, not fg_norm_layer");
}

BODY(forgets_the_state) {
    fg_return(traced, fg_gru_layer(context, args[0]));
}

TEST(a_layer_lists_the_inputs_that_it_takes) {
    fg_module *cell = fg_add_gru_cell(keep_module(fg_module_new(FG_F64)), "cell", 2, 3);
    expect_failure(status_of(JIT(forgets_the_state, cell), INPUTS(REALS(1, 2))), FG_ERROR_ARGUMENT,
                   "cell: |2 inputs (x, h)");
}
