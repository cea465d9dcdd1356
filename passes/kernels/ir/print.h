/* The loop IR as text, for people who work on the passes. It does not parse back, and its form is not
 * promised. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* The buffers, and then the latest form that the plan has reached: its nests, its kernels or its jobs. */
const char *print_plan(const plan *whole);
