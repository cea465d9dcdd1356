#include "frontend/inspect/inspect.h"

#include "codegen/generate.h"
#include "frontend/inspect/dot.h"
#include "frontend/inspect/highlight.h"
#include "frontend/inspect/page.h"
#include "frontend/inspect/why.h"

#include <string.h>

static int find_stage(const inspection *subject, const char *name) {
    text known = {0};
    for (int index = subject->first_stage; index < SHOWN_STAGE_COUNT; index++) {
        if (!name || strcmp(name, fg_stage_name(index)) == 0)
            return index;
        append(&known, "%s%s", known.count ? ", " : "", fg_stage_name(index));
    }
    fail(FG_ERROR_ARGUMENT, "%s no stage named '%s'; the stages are %s",
         subject->backward ? "a backward has" : "there is", name, known.at);
}

static const char *show(inspection *subject, int index, fg_format how) {
    if (how == FG_FORMAT_HTML)
        return inspection_as_page(subject);
    if (how == FG_FORMAT_LLVM || how == FG_FORMAT_ASSEMBLY)
        return generate_text(inspection_plan(subject), how == FG_FORMAT_ASSEMBLY);
    stage_view view = view_stage(subject, index);
    if (how == FG_FORMAT_DOT)
        return stage_as_dot(&view);
    return how == FG_FORMAT_COLOR ? listing_in_color(&view.printed) : listing_text(&view.printed);
}

const char *inspect_trace(const trace *captured, fg_inspect_options options) {
    REQUIRE((unsigned)options.format <= FG_FORMAT_ASSEMBLY, FG_ERROR_ARGUMENT,
            "`format` is not an fg_format");
    current_sizes = captured->sizes ? COPY(size_scope, captured->sizes, 1) : NULL;
    trace *numbered = trace_copy(captured, KEEP_ALL);
    trace_number_calls(numbered);
    if (options.why)
        return explain_requires_grad(numbered, options.why);
    inspection subject = inspection_begin(numbered, options.backward);
    return show(&subject, find_stage(&subject, options.stage), options.format);
}
