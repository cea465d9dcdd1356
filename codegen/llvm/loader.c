/* Links object code into this process. Each program gets an LLJIT of its own: programs may then use the same
 * names, threads share nothing and take no lock, and unloading gives back all that loading took. */
#include "codegen/llvm/announce.h"
#include "codegen/llvm/backend.h"
#include "codegen/llvm/object.h"
#include "runtime/lock.h"
#include "runtime/memory.h"

#include <gnu/lib-names.h>
#include <llvm-c/LLJIT.h>

struct loaded_code {
    LLVMOrcLLJITRef linker;
    announcement *announced;
    char *complaint; /* the first, which is the cause of any that follow */
};

/* Returns whether `error` is one. LLVM would print those that are not handed to us. */
static bool note_error(loaded_code *loaded, LLVMErrorRef error) {
    if (error && loaded->complaint)
        LLVMConsumeError(error);
    else if (error)
        loaded->complaint = LLVMGetErrorMessage(error);
    return error != NULL;
}

static void hear_error(void *loaded, LLVMErrorRef error) {
    note_error(loaded, error);
}

static bool start_linker(loaded_code *loaded) {
    if (note_error(loaded, LLVMOrcCreateLLJIT(&loaded->linker, NULL)))
        return false;
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(loaded->linker), hear_error,
                                            loaded);

    // LLJIT searches the process's global symbols, but libm is not among them if only a plugin links it.
    LLVMOrcDefinitionGeneratorRef libm = NULL;
    if (note_error(loaded, LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&libm, LIBM_SO, 0, NULL, NULL)))
        return false;
    LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(loaded->linker), libm);
    return true;
}

static bool add_objects(loaded_code *loaded, objects code) {
    LLVMOrcJITDylibRef library = LLVMOrcLLJITGetMainJITDylib(loaded->linker);
    EACH (object, code) {
        LLVMMemoryBufferRef copy =
            LLVMCreateMemoryBufferWithMemoryRangeCopy(object->bytes, object->size, "kernels");
        if (note_error(loaded, LLVMOrcLLJITAddObjectFile(loaded->linker, library, copy)))
            return false;
    }
    return true;
}

static uint64_t find_address(void *context, const char *name) {
    loaded_code *loaded = context;
    LLVMOrcExecutorAddress address = 0;
    return note_error(loaded, LLVMOrcLLJITLookup(loaded->linker, &address, name)) ? 0 : address;
}

static fg_status load(loaded_code *loaded, objects code, const char *const *names, int count,
                      void **addresses) {
    if (start_linker(loaded) && add_objects(loaded, code))
        for (int i = 0; i < count && !loaded->complaint; i++)
            addresses[i] = (void *)(uintptr_t)find_address(loaded, names[i]);
    if (loaded->complaint) // a lookup succeeds even if an object that it calls into did not link
        return report(FG_ERROR_INTERNAL, "cannot load the compiled code: %s", loaded->complaint);
    EACH (object, code)
        if (!announce(&loaded->announced, *object, find_address, loaded))
            return FG_ERROR_MEMORY;
    return FG_OK;
}

loaded_code *code_load(objects code, const char *const *names, int count, void **addresses) {
    const target *machine = host_target();
    loaded_code *loaded = memory_allocate(sizeof *loaded);
    propagate(loaded ? FG_OK : FG_ERROR_MEMORY);
    forks_defer();
    backend_start(machine->triple);
    fg_status status = load(loaded, code, names, count, addresses);
    forks_allow();
    if (status)
        code_unload(loaded);
    propagate(status);
    return loaded;
}

void code_unload(loaded_code *code) {
    if (!code)
        return;
    forks_defer();
    withdraw(code->announced);
    if (code->linker)
        note_error(code, LLVMOrcDisposeLLJIT(code->linker));
    forks_allow();
    LLVMDisposeErrorMessage(code->complaint);
    memory_free(code);
}
