/* Decides whether a program is worth several threads at all. A small one's data would spend longer going from
 * core to core than being worked on. It is then planned for one core, which gives it fewer and larger
 * tiles. For a piece of a loop, that has been decided with the loop. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/tuner.h"

enum { FEWEST_THREADED_CYCLES = 100000 };

void choose_threading(loop_program *program) {
    double cycles = 0;
    EACH (n, program->nests)
        cycles += arithmetic_cycles(*n, nest_typical_extents(*n).at, program->machine);
    program->one_thread = program->role.place == PLACE_OUTSIDE_LOOPS
                              ? cycles < FEWEST_THREADED_CYCLES
                              : program->role.place == PLACE_IN_MACHINE_LOOP;
    if (program->one_thread) {
        target *one_core = COPY(target, program->machine, 1);
        one_core->cores = 1;
        program->machine = one_core;
    }
}
