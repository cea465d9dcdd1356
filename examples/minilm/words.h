/* Text as BERT's tokens. Both programs use this, so it needs only libc. */
#pragma once

#include <stdint.h>

enum { LENGTH = 16 }; /* of a sentence in tokens, with those that mark its ends */

typedef struct lines {
    char **at;
    int count;
} lines;

/* Exits if the file cannot be read. */
lines read_lines(const char *folder, const char *name);
void free_lines(lines read);

/* Cuts a longer sentence short, and fills up a shorter one with zeros. It knows the case of ASCII letters
 * only, and strips no accents. */
void tokenize(lines vocabulary, const char *sentence, int64_t tokens[LENGTH]);
