#include "codegen/llvm/backend.h"

#include <llvm-c/Target.h>
#include <pthread.h>
#include <string.h>

static void start_x86(void) {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
}

static void start_aarch64(void) {
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
}

void backend_start(const char *triple) {
    static pthread_once_t x86 = PTHREAD_ONCE_INIT, aarch64 = PTHREAD_ONCE_INIT;
    if (strncmp(triple, "aarch64", strlen("aarch64")) == 0)
        pthread_once(&aarch64, start_aarch64);
    else
        pthread_once(&x86, start_x86);
}
