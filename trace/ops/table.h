/* The groups of the op table. */
#pragma once

#include "trace/op.h"

extern const op_group *const op_groups[]; /* ends with NULL */
