/* Finite differences need f64, whatever dtypes a function was written for. */
#pragma once

#include "trace/trace.h"

/* The captured trace `source`, with f64 for every floating-point dtype. */
const trace *widen_to_f64(const trace *source);
