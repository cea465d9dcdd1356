/* The network of amplifier.fg, written by hand to compare with. */
#pragma once

#include <stdint.h>

enum { WIDTH = 32, GATES = 3 * WIDTH }; /* to reset, to keep, and the candidate, as in PyTorch */

typedef struct by_hand {
    _Alignas(64) float weight_hh[WIDTH][GATES]; /* so that its product needs no sum across lanes */
    float weight_ih[GATES], bias_ih[GATES], bias_hh[GATES], head[WIDTH], hidden[WIDTH];
} by_hand;

void by_hand_run(by_hand *restrict net, int64_t count, const float *restrict samples,
                 float *restrict filtered);
