/* The complex forms of ops whose rows are in other groups: each is a row's `of_complex`. */
#pragma once

#include "trace/op.h"

typedef value *complex_form(op_args args);

/* arithmetic.c */
complex_form complex_convert, complex_eq, complex_ne, complex_abs, complex_mul, complex_div, complex_contract;
complex_form complex_reduce_prod, complex_scan_prod;

/* For an op of one tensor, `input`: the op of each part, joined into a complex number, by or, or by and. */
complex_form of_each_part, of_either_part, of_both_parts;

/* functions.c. Branch cuts are those of C, and a zero's sign says which side of one a number is on. */
complex_form complex_sqrt, complex_exp, complex_exp2, complex_expm1, complex_pow;
complex_form complex_log, complex_log2, complex_log10, complex_log1p, complex_logaddexp;
complex_form complex_sin, complex_cos, complex_tan, complex_sinh, complex_cosh, complex_tanh;
complex_form complex_asin, complex_acos, complex_atan, complex_asinh, complex_acosh, complex_atanh;
