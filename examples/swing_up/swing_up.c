/* Learns to swing a pendulum upright by differentiating through a simulation of it, and then controls one.
 * The motor has half the torque that would lift it, so the policy must discover that it has to swing.
 *
 * It links only libpendulum.a, which the build compiles from the .fg files here for one thread. So neither
 * learning nor control allocates, locks or calls the system, and the filter's solve needs no LAPACK. */
#include "pendulum.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    LESSONS = 2000,
    TICKS = 500,         /* twenty seconds */
    SETTLED_TICKS = 250, /* the last of which it must spend upright */
};

/* The world. It is not quite the model: it is heavier, has more friction, and moves between ticks. */

static const double TICK = 0.04, GRAVITY = 10.2, MOST_TORQUE = 5, FRICTION = 0.12;
static const double CAMERA_NOISE = 0.03, UPRIGHT = 0.2;

typedef struct world {
    double angle, spin;
} world;

static void advance(world *w, double push) {
    enum { PARTS = 10 };
    for (int i = 0; i < PARTS; i++) {
        w->spin += TICK / PARTS * (GRAVITY * sin(w->angle) + MOST_TORQUE * push - FRICTION * w->spin);
        w->angle += TICK / PARTS * w->spin;
    }
}

static float blurred(double coordinate) {
    return (float)(coordinate + CAMERA_NOISE * (2 * drand48() - 1));
}

/* The controller. */

static pendulum_workspace *workspace;
static pendulum_state state;

static void check(int status) {
    if (status == PENDULUM_OK)
        return;
    (void)fprintf(stderr, "swing_up: %s\n", pendulum_error(workspace));
    exit(EXIT_FAILURE);
}

static void learn(void) {
    clock_t start = clock();
    for (int lesson = 0; lesson < LESSONS; lesson++) {
        float rate = 0.1F * (float)(LESSONS - lesson) / LESSONS, loss = 0;
        check(pendulum_learn(workspace, &state, &rate, &loss));
        if (lesson % (LESSONS / 5) == 0 || lesson == LESSONS - 1)
            printf("lesson %4d: cost %.3f\n", lesson, loss);
    }
    printf("learning took %.2f s, for %d gradients through 100 steps of 64 pendulums\n",
           (double)(clock() - start) / CLOCKS_PER_SEC, LESSONS);
}

/* From hanging at rest. Gives the count of ticks after which it stayed upright. */
static int swing_up(void) {
    world w = {.angle = M_PI};
    state.estimate[0] = (float)w.angle;
    int settled = 0;
    for (int tick = 1; tick <= TICKS; tick++) {
        float position[2], push = 0;
        position[0] = blurred(sin(w.angle));
        position[1] = blurred(cos(w.angle));
        check(pendulum_steer(workspace, &state, position, &push));
        advance(&w, push);
        settled = fabs(remainder(w.angle, 2 * M_PI)) < UPRIGHT ? settled : tick;
    }
    return settled;
}

int main(int argc, char **argv) {
    char *rest = "";
    long seed = argc > 1 ? strtol(argv[1], &rest, 10) : 0;
    if (argc > 3 || *rest) {
        (void)fputs("usage: swing_up [SEED [LEARNED.safetensors]]\n", stderr);
        return 2;
    }
    size_t bytes = pendulum_workspace_bytes(1);
    workspace = pendulum_workspace_init(malloc(bytes), bytes, 1);
    srand48(seed);
    state.generator[0] = seed;
    check(pendulum_initialize(workspace, &state));

    learn();
    if (argc > 2)
        check(pendulum_save(workspace, &state, argv[2]));
    int settled = swing_up();
    bool stands = settled <= TICKS - SETTLED_TICKS;
    if (stands)
        printf("upright after %.2f s\n", settled * TICK);
    else
        puts("it did not stay upright");
    free(workspace);
    return stands ? EXIT_SUCCESS : EXIT_FAILURE;
}
