#include "runtime/suggestion.h"

#include "runtime/shape.h"

#include <string.h>

enum { MAX_NAME = 48 };

/* Insertions, deletions, replacements and swaps of neighbours each count one. */
static int64_t edit_distance(const char *a, const char *b) {
    int rows = (int)strnlen(a, MAX_NAME), columns = (int)strnlen(b, MAX_NAME);
    int64_t cost[MAX_NAME + 1][MAX_NAME + 1];
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j <= columns; j++) {
            cost[i][j] = i + j;
            if (i > 0 && j > 0)
                cost[i][j] = min_i64(min_i64(cost[i - 1][j], cost[i][j - 1]) + 1,
                                     cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = min_i64(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[rows][columns];
}

void suggestion_offer(suggestion *s, const char *name) {
    int64_t distance = edit_distance(s->typed, name);
    if (distance <= 1 + (int64_t)strlen(name) / 5 && (!s->nearest || distance < s->distance))
        *s = (suggestion){s->typed, name, distance};
}

const char *suggestion_text(suggestion s) {
    return s.nearest ? format(" (did you mean '%s'?)", s.nearest) : "";
}
