/* A stage as a graph for Graphviz: a box an op, grouped by kernel where there are kernels. */
#pragma once

#include "frontend/inspect/stages.h"

const char *stage_as_dot(const stage_view *view);
