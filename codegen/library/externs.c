/* The user's own functions in a library. It leaves their symbols undefined, for the program to define. */
#include "codegen/library/parts.h"

#include "trace/schema.h"

#include <string.h>

static void note_extern(library *made, const extern_entry *called) {
    REQUIRE(called->symbol, FG_ERROR_UNSUPPORTED, "`%s` is no C function, so a library cannot call it",
            called->name);
    REQUIRE(strcmp(called->symbol, identifier_of(called->symbol)) == 0, FG_ERROR_ARGUMENT,
            "a library calls a function by its name, and `%s` is none", called->symbol);
    EACH (known, made->externs) {
        if (*known == called)
            return;
        REQUIRE(strcmp((*known)->symbol, called->symbol) != 0 || (*known)->function == called->function,
                FG_ERROR_ARGUMENT, "a library calls a function by its name, and two are called `%s`",
                called->symbol);
    }
    PUSH(made->externs, called);
}

void note_externs(library *made, const trace *primitives) {
    EACH (n, primitives->nodes) {
        current_origin = (*n)->origin;
        if (extern_called_by(*n))
            note_extern(made, extern_called_by(*n));
        for (int i = 0; i < op_schema((*n)->op).count; i++)
            if ((*n)->args[i].kind == ARG_TRACE)
                note_externs(made, (*n)->args[i].body);
    }
}

/* The functions go by numbers here, so that no name of the user's can clash with one of libc's headers. A
 * trace's name is an identifier, with perhaps a number after `#`, so it needs no escapes. */
const char *externs_text(const library *made) {
    text code = {0};
    append(&code, "#include \"runtime/routines/extern.h\"\n");
    for (int i = 0; i < made->externs.count; i++)
        append(&code, "fg_extern_function function_%d __asm__(\"%s\");\n", i, made->externs.at[i]->symbol);
    append(&code,
           "int call_extern_named(const char *name, const fg_array *inputs, const fg_array *results) {\n");
    for (int i = 0; i < made->externs.count; i++)
        append(&code, "    if (__builtin_strcmp(name, \"%s\") == 0) return function_%d(inputs, results);\n",
               made->externs.at[i]->name, i);
    append(&code, "    return 1;\n}\n");
    return code.at;
}
