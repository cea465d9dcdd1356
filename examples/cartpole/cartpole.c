/* A cart-pole controller that learns as it runs. At each tick it acts, with exploration noise, and then
 * updates its network from the latest transitions.
 *
 * It links only libcontroller.a, which the build compiles from the .fg files here for one thread. So after
 * start-up the loop makes no allocation, takes no lock and, but for its clock and its reports, needs no
 * system. */
#include "controller.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    WINDOW = 128,          /* transitions, as in update.fg */
    BALANCED_TICKS = 3000, /* a minute */
    BALANCED_EPISODES = 5, /* in a row */
    MOST_TICKS = 1000000,
};

/* The world: a pole, hinged to a cart on a track. Units are SI. */

static const double TICK = 0.02, GRAVITY = 9.8, CART_MASS = 1, POLE_MASS = 0.1, HALF_LENGTH = 0.5;
static const double MOST_FORCE = 10, HALF_TRACK = 2.4, MOST_ANGLE = 0.21;

typedef struct world {
    double position, speed, angle, spin;
} world;

static double nudge(void) {
    return 0.1 * drand48() - 0.05;
}

static world nearly_upright(void) {
    world w = {.position = nudge()};
    w.angle = nudge();
    return w;
}

/* `push` is a share of the motor's force. False once the pole has fallen, or the cart has left the track. */
static bool advance(world *w, double push) {
    double mass = CART_MASS + POLE_MASS, sine = sin(w->angle), cosine = cos(w->angle);
    double drive =
        (MOST_FORCE * fmax(-1, fmin(push, 1)) + POLE_MASS * HALF_LENGTH * w->spin * w->spin * sine) / mass;
    double turning =
        (GRAVITY * sine - cosine * drive) / (HALF_LENGTH * (4.0 / 3 - POLE_MASS * cosine * cosine / mass));
    w->speed += TICK * (drive - POLE_MASS * HALF_LENGTH * turning * cosine / mass);
    w->spin += TICK * turning;
    w->position += TICK * w->speed;
    w->angle += TICK * w->spin;
    return fabs(w->position) < HALF_TRACK && fabs(w->angle) < MOST_ANGLE;
}

/* Each is scaled to about -1 .. 1. */
static void observe(const world *w, float observation[4]) {
    observation[0] = (float)(w->position / HALF_TRACK);
    observation[1] = (float)(w->speed / 2);
    observation[2] = (float)(w->angle / MOST_ANGLE);
    observation[3] = (float)(w->spin / 2);
}

/* Timing. */

typedef struct timings {
    int count;
    float microseconds[MOST_TICKS];
} timings;

static double now(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e6 * (double)time.tv_sec + 1e-3 * (double)time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void report(const char *name, timings *calls) {
    qsort(calls->microseconds, (size_t)calls->count, sizeof(float), ascending);
    printf("%-7s median %.2f us, 99.9th percentile %.2f us, of %d calls\n", name,
           calls->microseconds[calls->count / 2], calls->microseconds[calls->count - 1 - calls->count / 1000],
           calls->count);
}

/* The controller. */

static controller_workspace *workspace;
static controller_state state;
static float before[WINDOW][4], force[WINDOW], after[WINDOW][4];
static timings acting, updating;

static void check(int status) {
    if (status == CONTROLLER_OK)
        return;
    (void)fprintf(stderr, "cartpole: %s\n", controller_error(workspace));
    exit(EXIT_FAILURE);
}

/* False once the episode is lost. */
static bool tick(world *w) {
    static const float noise = 0.3F;
    int slot = acting.count % WINDOW;
    observe(w, before[slot]);
    double start = now();
    check(controller_act(workspace, &state, before[slot], &noise, &force[slot]));
    acting.microseconds[acting.count++] = (float)(now() - start);

    bool stands = advance(w, force[slot]);
    observe(w, after[slot]);
    if (acting.count >= WINDOW) {
        start = now();
        check(controller_update(workspace, &state, before[0], force, after[0]));
        updating.microseconds[updating.count++] = (float)(now() - start);
    }
    return stands;
}

static bool learn_to_balance(void) {
    int streak = 0, longest = 0;
    for (int episode = 1; streak < BALANCED_EPISODES && acting.count + BALANCED_TICKS <= MOST_TICKS;
         episode++) {
        world w = nearly_upright();
        int ticks = 0;
        while (ticks < BALANCED_TICKS && tick(&w))
            ticks++;
        streak = ticks == BALANCED_TICKS ? streak + 1 : 0;
        if (ticks > 1.5 * longest || streak) {
            printf("episode %4d: stood for %5.2f s\n", episode, ticks * TICK);
            longest = ticks;
        }
    }
    return streak == BALANCED_EPISODES;
}

int main(int argc, char **argv) {
    char *rest = "";
    long seed = argc > 1 ? strtol(argv[1], &rest, 10) : 0;
    if (argc > 3 || *rest) {
        (void)fputs("usage: cartpole [SEED [LEARNED.safetensors]]\n", stderr);
        return 2;
    }
    size_t bytes = controller_workspace_bytes(1);
    workspace = controller_workspace_init(malloc(bytes), bytes, 1);
    srand48(seed);
    state.generator[0] = seed;
    check(controller_initialize(workspace, &state));

    bool balances = learn_to_balance();
    printf("%s after %.0f s of simulated time\n", balances ? "balanced" : "not balanced",
           acting.count * TICK);
    report("act:", &acting);
    report("update:", &updating);
    if (argc > 2)
        check(controller_save(workspace, &state, argv[2]));
    free(workspace);
    return balances ? EXIT_SUCCESS : EXIT_FAILURE;
}
