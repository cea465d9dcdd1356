/* Compiling. LLVM's objects are not in an arena, so each module's are held in a struct that outlives the
 * protected work on it, and is released however that ends. */
#include "codegen/llvm/object.h"

#include "codegen/llvm/backend.h"
#include "fulgurite/function.h"
#include "runtime/cores.h"
#include "runtime/lock.h"
#include "runtime/pool.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/TargetMachine.h>
#include <string.h>

/* A module costs about as much to set up as a small kernel does to compile. */
enum { MOST_MODULES = 32, ITEMS_WORTH_A_MODULE = 4 };

typedef enum output { OUTPUT_OBJECT, OUTPUT_ASSEMBLY, OUTPUT_IR } output;

typedef struct compilation {
    const target *machine;
    item_emitter *emit;
    const void *context;
    int item_count, module_count;
    output wanted;
    struct module {
        const struct compilation *whole;
        int number;
        emitter e;
        LLVMTargetMachineRef generator;
        char *message; /* from LLVM; or, once the work has failed, why */
        LLVMMemoryBufferRef made;
        fg_status status;
    } modules[MOST_MODULES];
    objects made;
} compilation;

typedef struct module module;

static void begin_module(module *m) {
    const target *machine = m->whole->machine;
    LLVMTargetRef backend = NULL;
    if (LLVMGetTargetFromTriple(machine->triple, &backend, &m->message))
        fail(FG_ERROR_UNSUPPORTED, "cannot compile for %s: %s", machine->triple, m->message);
    m->generator = LLVMCreateTargetMachine(backend, machine->triple, machine->cpu, machine->features,
                                           LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);

    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiscardValueNames(context, m->whole->wanted == OUTPUT_OBJECT);
    m->e = (emitter){context, LLVMModuleCreateWithNameInContext("fulgurite", context),
                     LLVMCreateBuilderInContext(context), machine};
    LLVMSetTarget(m->e.module, machine->triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(m->generator);
    LLVMSetModuleDataLayout(m->e.module, layout);
    LLVMDisposeTargetData(layout);
}

static void set_message(module *m, char *message) {
    LLVMDisposeMessage(m->message);
    m->message = message;
}

static void build_module(void *context) {
    module *m = context;
    const compilation *whole = m->whole;
    begin_module(m);
    for (int item = m->number; item < whole->item_count; item += whole->module_count)
        whole->emit(&m->e, item, whole->context);

    // The code generator would end the process on IR that is not valid.
    if (LLVMVerifyModule(m->e.module, LLVMReturnStatusAction, &m->message))
        fail(FG_ERROR_INTERNAL, "the generated code is not valid: %s", m->message);
    set_message(m, NULL);

    if (whole->wanted == OUTPUT_IR) {
        set_message(m, LLVMPrintModuleToString(m->e.module));
        m->made = LLVMCreateMemoryBufferWithMemoryRange(m->message, strlen(m->message), "", false);
        return;
    }
    LLVMCodeGenFileType kind = whole->wanted == OUTPUT_OBJECT ? LLVMObjectFile : LLVMAssemblyFile;
    if (LLVMTargetMachineEmitToMemoryBuffer(m->generator, m->e.module, kind, &m->message, &m->made))
        fail(FG_ERROR_INTERNAL, "LLVM cannot compile the generated code: %s", m->message);
}

static void compile_module(void *context, int64_t number, int worker) {
    compilation *whole = context;
    module *m = &whole->modules[number];
    *m = (module){.whole = whole, .number = (int)number};

    arena scratch = {0};
    m->status = protect(&scratch, build_module, m);
    arena_free(&scratch);
    if (m->status != FG_OK)
        set_message(m, LLVMCreateMessage(fg_last_error())); // that one is this thread's alone
    if (m->generator) {
        LLVMDisposeBuilder(m->e.builder);
        LLVMContextDispose(m->e.context); // and the module with it
        LLVMDisposeTargetMachine(m->generator);
    }
}

/* Copies what the modules made into the arena, each with a 0 after it, or passes on the first failure. */
static void collect(void *context) {
    compilation *whole = context;
    whole->made = (objects){NEW(blob, whole->module_count), whole->module_count};
    for (int i = 0; i < whole->module_count; i++) {
        const module *m = &whole->modules[i];
        REQUIRE(m->status == FG_OK, m->status, "%s", m->message);
        size_t size = LLVMGetBufferSize(m->made);
        whole->made.at[i] = (blob){memcpy(NEW(char, size + 1), LLVMGetBufferStart(m->made), size), size};
    }
}

static objects compile(compilation whole) {
    forks_defer();
    backend_start(whole.machine->triple);
    backend_choose_passes(whole.machine->triple);
    parallel_for(compile_module, &whole, whole.module_count, (int)min_i64(fg_threads(), available_cores()));
    forks_allow();

    arena *callers = arena_switch(NULL);
    fg_status status = protect(callers, collect, &whole);
    arena_switch(callers);
    for (int i = 0; i < whole.module_count; i++) {
        LLVMDisposeMemoryBuffer(whole.modules[i].made);
        LLVMDisposeMessage(whole.modules[i].message);
    }
    propagate(status);
    return whole.made;
}

objects compile_items(const target *machine, item_emitter *emit, int count, const void *context) {
    // A power of two, which the usual numbers of cores share evenly. Modules grow with their number.
    int modules = count < 2 ? count : 2;
    while (modules && modules < MOST_MODULES &&
           count >= 2 * modules * max_i64(modules / 2, ITEMS_WORTH_A_MODULE))
        modules *= 2;
    return compile((compilation){machine, emit, context, count, modules, .wanted = OUTPUT_OBJECT});
}

const char *print_items(const target *machine, item_emitter *emit, int count, const void *context,
                        bool assembly) {
    return compile((compilation){machine, emit, context, count, 1,
                                 .wanted = assembly ? OUTPUT_ASSEMBLY : OUTPUT_IR})
        .at->bytes;
}
