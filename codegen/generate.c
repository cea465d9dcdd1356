#include "codegen/generate.h"

#include "codegen/llvm/forms.h"
#include "passes/kernels/tuning.h"

typedef struct function_list {
    const plan *plan;
    const char **symbols;
} function_list;

static function_list list_functions(const plan *p, const char *prefix) {
    function_list list = {p, NEW(const char *, p->functions.count)};
    for (int i = 0; i < p->functions.count; i++) {
        const nest *n = p->functions.at[i];
        list.symbols[i] = n->routine ? n->routine->symbol : format("%s_%s_%d", prefix, nest_kind(n), i);
    }
    return list;
}

static void emit_nest(const emitter *e, int item, const void *context) {
    const function_list *list = context;
    const nest *n = list->plan->functions.at[item];
    if (n->form == FORM_ROUTINE)
        return;
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    cursor at = begin_function(e, list->symbols[item], n);
    if (n->form == FORM_PRODUCT)
        emit_product(e, n, at);
    else if (is_transposition(n, extents))
        emit_transposition(e, n, at);
    else
        emit_loops(e, n, at);
    LLVMBuildRetVoid(e->builder);
}

generated generate(const plan *p, const char *prefix) {
    function_list list = list_functions(p, prefix);
    objects code = compile_items(p->program->machine, emit_nest, p->functions.count, &list);
    return (generated){p->schedule, code, list.symbols};
}

const char *generate_text(const plan *p, bool assembly) {
    function_list list = list_functions(p, "fg");
    return print_items(p->program->machine, emit_nest, p->functions.count, &list, assembly);
}
