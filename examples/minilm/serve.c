/* Says what each line of its input is about, with the library that fine_tune.c wrote. It needs nothing of
 * fulgurite:
 *
 *     cc examples/minilm/serve.c examples/minilm/words.c -Iminilm -Lminilm -lintent -Wl,-rpath,minilm -o
 * serve
 */
#include "intent.h"
#include "words.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "minilm";
    lines vocabulary = read_lines(folder, "vocab.txt"), labels = read_lines(folder, "labels.txt");
    static intent_state state;
    size_t bytes = intent_workspace_bytes(0);
    void *memory = malloc(bytes);
    intent_workspace *workspace = intent_workspace_init(memory, bytes, 0);
    if (!workspace || chdir(folder) != 0)
        return perror(folder), EXIT_FAILURE;

    int status = intent_load(workspace, &state, "intent.safetensors");
    for (char line[4096]; !status && fgets(line, sizeof line, stdin);) {
        int64_t tokens[LENGTH], label = 0;
        float chance = 0;
        tokenize(vocabulary, line, tokens);
        status = intent_predict(workspace, &state, tokens, &label, &chance);
        if (!status)
            printf("%s %.2f\n", label < labels.count ? labels.at[label] : "?", chance);
        (void)fflush(stdout);
    }
    if (status)
        (void)fprintf(stderr, "%s\n", intent_error(workspace));
    free(memory);
    free_lines(vocabulary);
    free_lines(labels);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
