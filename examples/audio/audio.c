/* Filters sound with a small GRU, in blocks of whatever length an audio driver might ask for. It checks that
 * the cuts between blocks leave no mark, and compares the library with the same network written by hand.
 *
 * It links only libamplifier.a, which the build compiles from amplifier.fg for one thread. So a call neither
 * allocates, locks nor calls the system, as an audio callback must not. The weights here are random;
 * amplifier_load would read trained ones. */
#include "amplifier.h"
#include "by_hand.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    RATE = 48000,
    SAMPLES = RATE / 4,
    LONGEST = 512, /* the bound that the library is compiled with */
    ANY = 0,       /* in place of a block's length: each has its own, from 0 to LONGEST */
    ROUNDS = 21,
};

static const double TOLERANCE = 1e-5;

static amplifier_workspace *workspace;
static amplifier_state state;
static by_hand twin;
static float sound[SAMPLES];

static void draw(float *numbers, int count, double most) {
    for (int i = 0; i < count; i++)
        numbers[i] = (float)(most * (2 * drand48() - 1));
}

static void draw_weights(void) {
    double most = 1 / sqrt(WIDTH);
    draw(state.weight_ih, GATES, 2);
    draw(state.weight_hh, GATES * WIDTH, 2 * most);
    draw(state.bias_ih, GATES, most);
    draw(state.bias_hh, GATES, most);
    draw(state.head, WIDTH, most);

    memcpy(twin.weight_hh, state.weight_hh, sizeof twin.weight_hh);
    memcpy(twin.weight_ih, state.weight_ih, sizeof twin.weight_ih);
    memcpy(twin.bias_ih, state.bias_ih, sizeof twin.bias_ih);
    memcpy(twin.bias_hh, state.bias_hh, sizeof twin.bias_hh);
    memcpy(twin.head, state.head, sizeof twin.head);
}

/* A guitar's A string, whose higher harmonics die sooner. */
static void pluck(void) {
    for (int i = 0; i < SAMPLES; i++)
        for (int harmonic = 1; harmonic <= 8; harmonic++) {
            double phase = (double)harmonic * i / RATE;
            sound[i] += (float)(0.5 * exp(-3 * phase) * sin(2 * M_PI * 110 * phase) / harmonic);
        }
}

/* What an audio callback would do, in both ways. */

typedef void filter(int64_t count, const float *samples, float *filtered);

static void compiled(int64_t count, const float *samples, float *filtered) {
    if (amplifier_run(workspace, &state, count, samples, filtered) == AMPLIFIER_OK)
        return;
    (void)fprintf(stderr, "audio: %s\n", amplifier_error(workspace));
    exit(EXIT_FAILURE);
}

static void handwritten(int64_t count, const float *samples, float *filtered) {
    by_hand_run(&twin, count, samples, filtered);
}

static double nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

/* Filters the whole sound, from silence. Gives the nanoseconds that a sample took. */
static double play(filter *run, int length, float *filtered) {
    memset(state.hidden, 0, sizeof state.hidden);
    memset(twin.hidden, 0, sizeof twin.hidden);
    double start = nanoseconds();
    for (int64_t done = 0, count = 0; done < SAMPLES; done += count) {
        count = length == ANY ? lrand48() % (LONGEST + 1) : length;
        count = count < SAMPLES - done ? count : SAMPLES - done;
        run(count, sound + done, filtered + done);
    }
    return (nanoseconds() - start) / SAMPLES;
}

static double largest_difference(const float *a, const float *b) {
    double largest = 0;
    for (int i = 0; i < SAMPLES; i++)
        largest = fmax(largest, isnan(a[i] - b[i]) ? INFINITY : fabsf(a[i] - b[i]));
    return largest;
}

int main(int argc, char **argv) {
    char *rest = "";
    long seed = argc > 1 ? strtol(argv[1], &rest, 10) : 0;
    if (argc > 2 || *rest) {
        (void)fputs("usage: audio [SEED]\n", stderr);
        return 2;
    }
    size_t bytes = amplifier_workspace_bytes(1);
    workspace = amplifier_workspace_init(malloc(bytes), bytes, 1);
    srand48(seed);
    draw_weights();
    pluck();

    static float expected[SAMPLES], ours[SAMPLES], theirs[SAMPLES];
    play(compiled, LONGEST, expected);
    double by_cuts = 0, from_twin = 0;
    static const int lengths[] = {1, 16, 64, LONGEST, ANY};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        double our_best = INFINITY, their_best = INFINITY;
        for (int round = 0; round < ROUNDS; round++) {
            our_best = fmin(our_best, play(compiled, lengths[i], ours));
            their_best = fmin(their_best, play(handwritten, lengths[i], theirs));
            by_cuts = fmax(by_cuts, largest_difference(ours, expected));
            from_twin = fmax(from_twin, largest_difference(ours, theirs));
        }
        if (lengths[i] == ANY)
            printf("blocks of any length:");
        else
            printf("blocks of %d:", lengths[i]);
        printf(" %.0f ns a sample, and %.0f by hand\n", our_best, their_best);
    }
    printf("the filter changes a sample by up to %.2g\n", largest_difference(expected, sound));
    printf("the cuts change one by up to %.2g\n", by_cuts);
    printf("the code by hand differs by up to %.2g\n", from_twin);
    free(workspace);
    return by_cuts == 0 && from_twin < TOLERANCE ? EXIT_SUCCESS : EXIT_FAILURE;
}
