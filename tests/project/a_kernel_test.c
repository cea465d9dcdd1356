/* docs/a-kernel.md shows what the compiler really prints. */
#include "frontend/language/source.h"
#include "support/program.h"
#include "support/shell.h"

#include <string.h>

#ifdef __x86_64__ // the page compiles a library for such a CPU

/* The next block that `fence` opens after `*rest`, which is moved past it; or NULL. */
static const char *next_block(const char **rest, const char *fence) {
    const char *start = strstr(*rest, fence);
    if (!start)
        return NULL;
    start += strlen(fence);
    *rest = strstr(start, "```");
    ck_assert_ptr_nonnull(*rest);
    return format("%.*s", (int)(*rest - start), start);
}

static void check_listings(void *context) {
    const char *rest = source_read(FULGURITE_SOURCE_DIR "/docs/a-kernel.md").text;
    enter_scratch_folder();
    write_file("layer.fg", next_block(&rest, "```python\n"));
    outcome run =
        shell("set -e; PATH=$(dirname '" FULGURITE_COMMAND "'):$PATH\n%s", next_block(&rest, "```sh\n"));
    ck_assert_msg(run.status == 0, "%.500s", run.errors);

    int count = 0;
    for (const char *listing; (listing = next_block(&rest, "```text\n")); count++)
        ck_assert_msg(strstr(run.output, listing) || strstr(run.errors, listing),
                      "this is no longer printed, so mend the page, its prose and its picture:\n%.1000s",
                      listing);
    ck_assert_int_eq(count, 5);
}

TEST(the_listings_are_what_its_commands_print) {
    with_test_arena(check_listings, NULL);
}
#endif
