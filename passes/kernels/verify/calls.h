/* The verifier's one view of a plan at any stage: its nests in the order in which one thread would run
 * them. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* A nest, and when it runs. Until there are kernels, each nest is a wave of one task. */
typedef struct call {
    const nest *nest;
    loop_extents extents; /* as it runs; those of the first `depth` loops are the schedule's */
    int depth;            /* 0 until there are kernels; then the first TILE_LOOPS loops count tasks */
    int wave, kernel, job;
    int turn; /* counts the nests of all kernels, before they are blocked */
} call;

typedef struct verifier {
    const plan *plan;
    const char *pass;
    VECTOR(call) calls;
} verifier;

void list_calls(verifier *v);

/* For messages. */
const char *call_text(const call *c);
const char *buffer_text(const buffer *b);

#define VERIFY(v, condition, ...)                                                                            \
    REQUIRE(condition, FG_ERROR_INTERNAL, "invalid plan after %s: %s", (v)->pass, format(__VA_ARGS__))

void verify_call(const verifier *v, const call *c); /* nests.c */
void verify_dependences(const verifier *v);         /* dependences.c */
void verify_effects(const verifier *v);             /* effects.c */
void verify_placement(const verifier *v);           /* placement.c */
