/* Random initial values, which a model that is about to be loaded can put off. */
#pragma once

#include "frontend/jit/settings.h"

/* All that decides a tensor's values, so they are the same whenever they are drawn. */
typedef struct draw {
    enum { DRAW_NONE, DRAW_UNIFORM, DRAW_NORMAL } kind;
    double shift, scale; /* of the standard distribution: uniform from 0 to 1, or normal */
    generator state;
} draw;

/* The tensor must be real, row-major and floating-point. */
void draw_into(fg_tensor *tensor, const draw *values);
