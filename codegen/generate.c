#include "codegen/generate.h"

#include "codegen/llvm/forms.h"
#include "passes/describe.h"
#include "runtime/image.h"

#include <string.h>

typedef struct function_list {
    const plan *plan;
    const char **symbols;
    int *order; /* the number of each item's function */
} function_list;

static function_list list_functions(const plan *p, const char *prefix) {
    function_list list = {p, NEW(const char *, p->functions.count), NEW(int, p->functions.count)};
    for (int i = 0; i < p->functions.count; i++) {
        list.symbols[i] = function_symbol(p, i, prefix);
        list.order[i] = i;
    }
    return list;
}

/* Items are dealt out to the modules in turn, and those are compiled in order. A machine loop may take longer
 * than all the rest, so each should have a module of its own, and start early. */
static void put_machine_loops_first(function_list *list) {
    const planned_function *functions = list->plan->functions.at;
    int next = 0;
    for (int loops = 1; loops >= 0; loops--)
        for (int i = 0; i < list->plan->functions.count; i++)
            if ((functions[i].kind == FUNCTION_MACHINE_LOOP) == loops)
                list->order[next++] = i;
}

static void emit_planned_function(const emitter *e, int item, const void *context) {
    const function_list *list = context;
    const planned_function *f = &list->plan->functions.at[list->order[item]];
    if (f->kind == FUNCTION_ROUTINE)
        return;
    cursor at = begin_function(e, list->symbols[list->order[item]], f->nest);
    if (f->kind == FUNCTION_MACHINE_LOOP)
        emit_machine_loop(e, f->machine_loop, list->symbols);
    else if (f->kind == FUNCTION_SOLVER)
        emit_solver(e, f->nest, at);
    else if (f->kind == FUNCTION_PRODUCT)
        emit_product(e, f->nest, &f->product, at);
    else if (f->kind == FUNCTION_TRANSPOSITION)
        emit_transposition(e, f->nest, f->transposition, at);
    else
        emit_loops(e, f->nest, f->vectors, at);
    LLVMBuildRetVoid(e->builder);
}

/* The schedule as one block of bytes, which runtime/image.h opens: its struct, and then each table. */
static blob image_of(schedule s) {
#define CONTENTS(type, table, count) {(const char *)s.table, (size_t)s.count * sizeof *s.table},
    const blob parts[] = {{(const char *)&s, sizeof s}, SCHEDULE_TABLES(CONTENTS)};
#define CLEAR(type, table, count) s.table = NULL;
    SCHEDULE_TABLES(CLEAR)

    size_t size = 0;
    for (int i = 0; i < LENGTH(parts); i++)
        size += image_padded(parts[i].size);
    char *image = NEW(char, size), *next = image;
    for (int i = 0; i < LENGTH(parts); next += image_padded(parts[i++].size))
        if (parts[i].size)
            memcpy(next, parts[i].bytes, parts[i].size);
    return (blob){image, size};
}

generated generate(const plan *p, const char *prefix) {
    function_list list = list_functions(p, prefix);
    put_machine_loops_first(&list);
    objects code = compile_items(p->program->machine, emit_planned_function, p->functions.count, &list);
    return (generated){image_of(p->schedule), code, p->functions.count, list.symbols};
}

const char *generate_text(const plan *p, bool assembly) {
    function_list list = list_functions(p, "fg");
    return print_items(p->program->machine, emit_planned_function, p->functions.count, &list, assembly);
}
