#include "words.h"

#include <ctype.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_exit(void *made, const char *path) {
    if (!made) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    return made;
}

lines read_lines(const char *folder, const char *name) {
    char path[PATH_MAX], line[4096];
    (void)snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", name);
    FILE *file = or_exit(fopen(path, "r"), path);
    lines read = {0};
    while (fgets(line, sizeof line, file)) {
        read.at = or_exit(realloc(read.at, (size_t)(read.count + 1) * sizeof *read.at), path);
        read.at[read.count++] = or_exit(strndup(line, strcspn(line, "\r\n")), path);
    }
    (void)fclose(file);
    return read;
}

void free_lines(lines read) {
    for (int i = 0; i < read.count; i++)
        free(read.at[i]);
    free(read.at);
}

/* The longest piece that the `*length` bytes of `word` start with, or -1. Sets `*length` to that of the
 * piece. The pieces that go on with a word are listed with "##" before them. */
static int longest_piece(lines vocabulary, const char *word, size_t *length, bool goes_on) {
    int best = -1;
    size_t longest = 0;
    for (int i = 0; i < vocabulary.count; i++) {
        const char *piece = vocabulary.at[i];
        if (goes_on != (strncmp(piece, "##", 2) == 0))
            continue;
        piece += goes_on ? 2 : 0;
        size_t size = strlen(piece);
        if (size > longest && size <= *length && strncasecmp(piece, word, size) == 0) {
            best = i;
            longest = size;
        }
    }
    *length = longest;
    return best;
}

static int token_for(lines vocabulary, const char *name) {
    return longest_piece(vocabulary, name, &(size_t){strlen(name)}, false);
}

/* Adds a word's pieces after `count` tokens, and gives the new count. */
static int add_word(lines vocabulary, const char *word, const char *end, int64_t *tokens, int count) {
    int first = count;
    for (const char *rest = word; rest < end && count < LENGTH - 1;) {
        size_t length = (size_t)(end - rest);
        tokens[count++] = longest_piece(vocabulary, rest, &length, rest > word);
        if (!length) {
            tokens[first] = token_for(vocabulary, "[UNK]");
            return first + 1;
        }
        rest += length;
    }
    return count;
}

static bool is_in_word(unsigned char c) {
    return c && !isspace(c) && !ispunct(c);
}

void tokenize(lines vocabulary, const char *sentence, int64_t tokens[LENGTH]) {
    int count = 0;
    tokens[count++] = token_for(vocabulary, "[CLS]");
    while (*sentence) {
        const char *end = sentence + 1; // a mark of punctuation is a word by itself
        while (is_in_word((unsigned char)*sentence) && is_in_word((unsigned char)*end))
            end++;
        if (!isspace((unsigned char)*sentence))
            count = add_word(vocabulary, sentence, end, tokens, count);
        sentence = end;
    }
    tokens[count++] = token_for(vocabulary, "[SEP]");
    while (count < LENGTH)
        tokens[count++] = 0;
}
