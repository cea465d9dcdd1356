#include "frontend/inspect/inspect.h"

#include "frontend/inspect/highlight.h"
#include "frontend/inspect/why.h"
#include "passes/program.h"

#include <string.h>

const char *fg_stage_name(int index) {
    return index >= 0 && index < STAGE_COUNT ? stage_name(index) : NULL;
}

static const char *describe_flag(void *context, const value *x) {
    const flag *const *flags = context;
    return flags[x->id]->requires_grad ? "requires_grad" : NULL;
}

const char *inspect_trace(const trace *given, fg_inspect_options options) {
    trace *captured = trace_copy(given, KEEP_ALL);
    trace_number_calls(captured);
    if (options.why)
        return explain_requires_grad(captured, options.why);
    int index = 0;
    while (options.stage && index < STAGE_COUNT && strcmp(options.stage, stage_name(index)) != 0)
        index++;
    REQUIRE(index < STAGE_COUNT, FG_ERROR_ARGUMENT, "there is no stage named '%s'", options.stage);
    const trace *shown = program_new(captured)->stages[index];
    listing printed =
        list_trace(shown, &(print_hooks){describe_flag, .context = (void *)derive_flags(shown)});
    return options.format == FG_FORMAT_COLOR ? listing_in_color(&printed) : listing_text(&printed);
}
