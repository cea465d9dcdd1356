/* Brings the files of support/op_files.h up to date. It is apart from the tests, which may not compile until
 * the header has a new op's macro. */
#include <stdio.h>
#include <string.h>

#include "runtime/files/replace.h"
#include "support/op_files.h"

static void update_files(void *context) {
    op_file files[] = {op_header(), op_reference()};
    for (op_file *file = files; file < files + LENGTH(files); file++)
        if (strcmp(file->present, file->due) != 0)
            propagate(replace_file_with(file->path, file->due, strlen(file->due)));
}

int main(void) {
    arena memory = {0};
    fg_status status = protect(&memory, update_files, NULL);
    arena_free(&memory);
    if (status != FG_OK)
        (void)fprintf(stderr, "%s\n", fg_last_error());
    return status != FG_OK;
}
