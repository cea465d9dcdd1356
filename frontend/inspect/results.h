/* What a call runs does not return the user's results. It returns buffers, some only for a later backward,
 * and the caller makes views of those and of the inputs. So that a lowered stage is the very trace that runs,
 * and yet a program with the user's results, those views are put back at its end. */
#pragma once

#include "passes/program.h"

/* `runs` shares its nodes with `wanted`. Gives `runs`, with one more result for each of those of `wanted`
 * that is no view of anything that it takes or leaves. */
const trace *with_sources_of_results(const trace *runs, const trace *wanted);

/* `lowered` comes from `functional`, which the above gave. Extends it to the results of `wanted`, with the
 * flags of `effects`, which is by result and may be NULL. */
const trace *with_results_of(const trace *lowered, const trace *functional, const trace *wanted,
                             const effect *effects);
