#include "passes/analysis/work.h"

/* Code that has no vector form takes the lanes one at a time, each with a call of libm or a division. */
enum { LANE_BY_LANE = 400 };

/* A primitive that has no row takes one instruction. */
static const struct {
    int instructions;
    bool is_function;
} COSTS[PRIM_COUNT] = {
    [PRIM_MAXIMUM] = {2, false},
    [PRIM_MINIMUM] = {2, false},
    [PRIM_DECODE_E4M3] = {5, false},
    [PRIM_DECODE_E5M2] = {5, false},
    [PRIM_DECODE_E2M1] = {10, false},
    [PRIM_PREFIX] = {2, false},
    [PRIM_DIV] = {16, false},
    [PRIM_SQRT] = {16, true},
    [PRIM_EXP] = {16, true},
    [PRIM_TANH] = {16, true},
    [PRIM_EXPM1] = {24, true},
    [PRIM_LOG] = {24, true},
    [PRIM_LOG1P] = {24, true},
    [PRIM_ERF] = {24, true},
    [PRIM_ERFC] = {48, true},
    [PRIM_SIN] = {24, true},
    [PRIM_COS] = {24, true},
    [PRIM_RANDOM_BITS] = {48, true},
    [PRIM_TAN] = {LANE_BY_LANE, true},
    [PRIM_LGAMMA] = {LANE_BY_LANE, true},
    [PRIM_ATAN2] = {LANE_BY_LANE, true},
    [PRIM_POW] = {LANE_BY_LANE, true},
    [PRIM_FMOD] = {LANE_BY_LANE, false},
    [PRIM_QUOTIENT] = {LANE_BY_LANE, false},
};

int primitive_work(primitive p) {
    if (p == PRIM_IOTA) // a loop has its index anyway
        return 0;
    return COSTS[p].instructions ? COSTS[p].instructions : 1;
}

bool primitive_is_function(primitive p) {
    return COSTS[p].is_function;
}

bool multiplies_in_bf16(const value *x, const target *machine) {
    while (primitive_is_view(node_primitive(x->node)))
        x = x->node->operands.at[0];
    return machine->has_bf16_dot && node_primitive(x->node) == PRIM_CONVERT &&
           x->node->operands.at[0]->dtype == FG_BF16;
}
