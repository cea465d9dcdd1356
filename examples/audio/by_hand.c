/* Written as an audio plug-in would be: the sizes are constants, and every inner loop is one that a C
 * compiler turns into vector code. The build gives this file -O3 -march=native -ffast-math. */
#include "by_hand.h"

#include <math.h>

/* Eigen's rational approximation, which is good to a few units in the last place. Calls to libm's would take
 * most of the time. */
static inline float fast_tanh(float x) {
    x = fminf(fmaxf(x, -7.90531111F), 7.90531111F);
    float s = x * x, above = -2.76076848e-16F, below = 1.19825839e-6F;
    above = above * s + 2.00018790e-13F;
    above = above * s - 8.60467152e-11F;
    above = above * s + 5.12229709e-8F;
    above = above * s + 1.48572236e-5F;
    above = above * s + 6.37261929e-4F;
    above = above * s + 4.89352456e-3F;
    below = below * s + 1.18534706e-4F;
    below = below * s + 2.26843463e-3F;
    below = below * s + 4.89352519e-3F;
    return x * above / below;
}

static inline float fast_sigmoid(float x) {
    return 0.5F + 0.5F * fast_tanh(0.5F * x);
}

void by_hand_run(by_hand *restrict net, int64_t count, const float *restrict samples,
                 float *restrict filtered) {
    for (int64_t t = 0; t < count; t++) {
        float sums[GATES], gates[2 * WIDTH], x = samples[t], y = x;
        for (int i = 0; i < GATES; i++)
            sums[i] = net->bias_hh[i];
        for (int k = 0; k < WIDTH; k++)
            for (int i = 0; i < GATES; i++)
                sums[i] += net->weight_hh[k][i] * net->hidden[k];
        for (int i = 0; i < 2 * WIDTH; i++)
            gates[i] = fast_sigmoid(net->weight_ih[i] * x + net->bias_ih[i] + sums[i]);
        for (int i = 0, j = 2 * WIDTH; i < WIDTH; i++, j++) {
            float candidate = fast_tanh(net->weight_ih[j] * x + net->bias_ih[j] + gates[i] * sums[j]);
            net->hidden[i] = (1 - gates[WIDTH + i]) * candidate + gates[WIDTH + i] * net->hidden[i];
            y += net->head[i] * net->hidden[i];
        }
        filtered[t] = y;
    }
}
