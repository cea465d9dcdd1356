/* Any bytes are either refused for a fault of their own, or are a program whose every stage before lowering
 * prints as a program again, and which is lowered to kernels without a fault. */
#include "frontend/language/parser.h"

#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "trace/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct attempt {
    const char *bytes;
    size_t count;
    const char *printed; /* once the program is accepted, the stage that is being read back */
} attempt;

static void read_and_print(void *context) {
    attempt *job = context;
    const program *p = program_new(parse_program(source_of("fuzz.fg", job->bytes, job->count)));
    for (int i = 0; i < STAGE_COUNT; i++) {
        job->printed = print_trace(p->stages[i], NULL);
        parse_program(source_of("printed.fg", job->printed, strlen(job->printed)));
    }
    job->printed = NULL;
    lower(p->forward, host_target());
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    arena memory = {0};
    attempt job = {(const char *)bytes, count};
    fg_status status = protect(&memory, read_and_print, &job);
    if (status == FG_ERROR_INTERNAL || (status != FG_OK && job.printed)) {
        (void)fprintf(stderr, "%s\n%s", fg_last_error(), job.printed ? job.printed : "");
        abort();
    }
    current_trace = NULL;
    arena_free(&memory);
    return 0;
}
