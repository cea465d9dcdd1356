#include "codegen/llvm/backend.h"

#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <pthread.h>
#include <stdbool.h>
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

static bool is_aarch64(const char *triple) {
    return strncmp(triple, "aarch64", strlen("aarch64")) == 0;
}

void backend_start(const char *triple) {
    static pthread_once_t x86 = PTHREAD_ONCE_INIT, aarch64 = PTHREAD_ONCE_INIT;
    if (is_aarch64(triple))
        pthread_once(&aarch64, start_aarch64);
    else
        pthread_once(&x86, start_x86);
}

/* Two passes take a quarter of LLVM's time, and gain nothing on x86, whose addresses can scale an index and
 * whose cores order instructions themselves. LLVM has only process-wide switches for them, but this copy of
 * it is ours alone. A compilation for another architecture that is under way may be affected, in its speed
 * only. */
void backend_choose_passes(const char *triple) {
    static pthread_mutex_t choosing = PTHREAD_MUTEX_INITIALIZER;
    static bool are_skipped;
    pthread_mutex_lock(&choosing);
    if (are_skipped == is_aarch64(triple)) {
        are_skipped = !are_skipped;
        const char *switches[] = {"fulgurite", are_skipped ? "-disable-lsr=true" : "-disable-lsr=false",
                                  are_skipped ? "-disable-post-ra=true" : "-disable-post-ra=false"};
        LLVMParseCommandLineOptions(sizeof switches / sizeof *switches, switches, "");
    }
    pthread_mutex_unlock(&choosing);
}
