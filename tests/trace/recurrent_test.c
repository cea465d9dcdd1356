/* Recurrent cells and layers. With relu and positive numbers, a network is arithmetic that can be followed by
 * hand; with zero weights, every gate of an LSTM or a GRU is a half. */
#include "support/op_cases.h"

#define SEQUENCE "x: f32[3, 1, 1] = [1, 2, 3]; w: f32[1, 1] = [1]; u: f32[1, 1] = [2]"
#define CELL "x: f32[1, 1] = [1]; h: f32[1, 1] = [4]"

static const op_case cases[] = {
    {CELL, "lstm_cell(x, [x, h], zeros(4, 1), zeros(4, 1))", "out0 = [0.4820138]; out1 = [2]"},
    {CELL "; b: f32[4] = [100, -100, 0.5, 100]", "lstm_cell(x, [x, h], zeros(4, 1), zeros(4, 1), b)",
     "out0 = [0.4318082]; out1 = [0.4621172]"},
    {CELL "; b: f32[3] = [0, 0, 1]", "gru_cell(x, h, zeros(3, 1), zeros(3, 1), None, b)",
     "out0 = [2.2310586]"},
    {CELL, "rnn_tanh_cell(x, h, x, -x / 8), rnn_relu_cell(x, h, x, x)", "out0 = [0.4621172]; out1 = [5]"},
    {SEQUENCE, "rnn_relu(x, zeros(1, 1, 1), [w, u], False, 1, 0, False, False, False)",
     "out0: f32[3, 1, 1] = [1, 4, 11]; out1: f32[1, 1, 1] = [11]; x.grad = [11, 5, 2]"},
    {SEQUENCE, "rnn_relu(view(x, 1, 3, 1), zeros(2, 1, 1), [w, u, w, w], False, 1, 0, False, True, True)",
     "out0: f32[1, 3, 2] = [1, 6, 4, 5, 11, 3]; out1 = [11, 6]"},
    {SEQUENCE, "rnn_relu(x, zeros(2, 1, 1), [w, u, w, w], False, 2, 0.5, False, False, False)",
     "out0 = [1, 5, 16]; out1 = [11, 16]"},
    {SEQUENCE, "rnn_relu(x, zeros(2, 1, 1), [w, u, w, w], False, 2, 1, True, False, False)",
     "out0 = [0, 0, 0]; out1 = [11, 0]"},
};

TEST_CASES(cells_and_layers_give_their_values, cases)

static const op_refusal refusals[] = {
    {CELL, "lstm_cell(x, [h], zeros(4, 1), zeros(4, 1))", FG_ERROR_ARGUMENT, "two tensors"},
    {CELL, "gru_cell(x, h, zeros(4, 1), zeros(4, 1))", FG_ERROR_SHAPE, "a multiple of 3"},
    {CELL, "rnn_tanh_cell(x, zeros(2, 1), x, x)", FG_ERROR_SHAPE, "the hidden state must have shape [1, 1]"},
    {SEQUENCE, "gru(x, zeros(1, 1, 1), [w], False, 1, 0, False, False, False)", FG_ERROR_ARGUMENT, "params"},
    {SEQUENCE, "rnn_tanh(x, zeros(2, 1, 1), [w, u], False, 1, 0, False, False, False)", FG_ERROR_SHAPE,
     "hx must have the shape [1, batch, width]"},
};

TEST_REFUSALS(bad_networks_are_refused, refusals)

static void check_autocast(void *context) {
    const char *program = "def f(x: \"f32[1, 2]\", w: \"f32[6, 2]\", u: \"f32[2, 2]\"):\n"
                          "    with autocast(bf16):\n"
                          "        return gru_cell(x, x, w, w), rnn_tanh_cell(x, x, u, u)\n";
    expect_outputs(run_text(program, (test_run){0}), "out0: f32[1, 2]; out1: bf16[1, 2]");
}

TEST(autocast_lowers_the_products_but_not_the_state) {
    with_test_arena(check_autocast, NULL);
}
