/* A program with loops, once it is cut into pieces that have none: a tree of sections. passes/loops/ makes
 * it, and turns each loop either into commands of the schedule or into a machine loop, which is one generated
 * function that takes all the steps. */
#pragma once

#include "passes/kernels/ir/plan.h"
#include "trace/control.h"

/* Where a tensor is: some bytes on from one of the program's pointers. Those are the call's arguments, the
 * starts of the memory that values wait in between pieces, and the sliders. */
typedef struct location {
    int64_t pointer, bytes;
} location;

/* A pointer that goes along a tensor, to the slice that each step of a loop reads or writes. */
typedef struct slider {
    int64_t pointer;
    location first;
    int64_t pitch; /* in bytes */
    bool writes;

    /* In a machine loop, each step prefetches so many cache lines of the slice that is `lead` steps on. */
    int64_t prefetched_lines, lead;
} slider;

/* What takes a loop's steps. */
typedef enum loop_driver {
    DRIVER_SCHEDULE, /* its commands, so that threads can share each step */
    DRIVER_CODE,     /* a machine loop, on one thread */
    DRIVER_TASKS,    /* the steps are independent, so each is a task that calls a machine loop of one step */
} loop_driver;

typedef struct section section;
typedef VECTOR(section) section_list;

struct section {
    /* Either a piece, whose parameters and then results are at `arguments`... */
    const plan *piece;
    const location *arguments;

    /* ...or a loop. */
    const node *loop;
    loop_driver driver; /* inside a machine loop it is always DRIVER_CODE */
    location condition; /* of a `while` or an `if`; or whether the schedule is to take this one of `steps` */
    location steps;     /* of a `for` that has them */
    VECTOR(slider) sliders;
    section_list body;

    /* Of an outermost machine loop: the memory that values wait in between its own pieces. */
    int64_t waiting_pointer, waiting_bytes;

    /* Of a piece inside a machine loop, set by joining: where its parts went in the whole plan. */
    const int *functions; /* by the piece's own numbers */
    int64_t first_literal_byte;
    int first_outcome;
};

/* What a machine loop is called with. */
enum {
    MACHINE_POINTERS, /* the array of the program's pointers */
    MACHINE_MEMORY,   /* its own: first what waits, then the running piece's shared and scratch buffers */
    MACHINE_LITERALS,
    MACHINE_OUTCOMES, /* a bool for each check, which it clears before it returns if that check fails */
    MACHINE_STOP,     /* a bool that it reads at each step. If that is set, the first outcome fails */
    MACHINE_TASK,     /* a position: the number of the step, if each is a task */
    MACHINE_ADDRESS_COUNT,
};
