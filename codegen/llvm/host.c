/* Describes this machine, a lesser CPU whose code it can run, or a machine that a library is for. */
#include "codegen/llvm/object.h"

#include "runtime/cores.h"

#include <fnmatch.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { USUAL_L1_BYTES = 32 << 10, USUAL_L2_BYTES = 512 << 10, USUAL_CORES = 4, MOST_CORES = 512 };

#define X86_V1 "+sse2"
#define X86_V2 X86_V1 ",+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16"
#define X86_V3 X86_V2 ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
#define X86_V4 X86_V3 ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

/* Within an architecture, each has the features of those before it. */
static const struct level {
    const char *architecture, *cpu, *features;
    int vector_bytes, vector_registers;
    bool has_fma;
} levels[] = {
    {"x86_64", "x86-64", X86_V1, 16, 16, false},   {"x86_64", "x86-64-v2", X86_V2, 16, 16, false},
    {"x86_64", "x86-64-v3", X86_V3, 32, 16, true}, {"x86_64", "x86-64-v4", X86_V4, 64, 32, true},
    {"aarch64", "generic", "", 16, 32, true},
};

static target host, lesser[LENGTH(levels)]; /* `vector_bytes` is 0 in those that this machine cannot run */
static const target *pretended;

bool has_features(const char *list, const char *wanted) {
    while (*wanted) {
        size_t length = strcspn(wanted, ",");
        const char *found = list;
        while ((found = memmem(found, strlen(found), wanted, length)) && found[length] &&
               found[length] != ',')
            found += length;
        if (!found)
            return false;
        wanted += length + (wanted[length] == ',');
    }
    return true;
}

static void take_message(char *field, size_t size, char *message) {
    (void)snprintf(field, size, "%s", message);
    LLVMDisposeMessage(message);
}

static int64_t system_value(int name, int64_t otherwise) {
    long answer = sysconf(name);
    return answer > 0 ? answer : otherwise;
}

/* The cores to plan for: FULGURITE_CORES, or 0 if that is no count of cores. */
static int planned_cores(int by_default) {
    const char *wanted = getenv("FULGURITE_CORES");
    if (!wanted || !*wanted)
        return by_default;
    char *end = NULL;
    long count = strtol(wanted, &end, 10);
    return !*end && count >= 1 && count <= MOST_CORES ? (int)count : 0;
}

static void describe_host(void) {
    take_message(host.triple, sizeof host.triple, LLVMGetDefaultTargetTriple());
    take_message(host.cpu, sizeof host.cpu, LLVMGetHostCPUName());
    take_message(host.features, sizeof host.features, LLVMGetHostCPUFeatures());
    host.l1_bytes = system_value(_SC_LEVEL1_DCACHE_SIZE, USUAL_L1_BYTES);
    host.l2_bytes = system_value(_SC_LEVEL2_CACHE_SIZE, USUAL_L2_BYTES);
    // A plan for one core has no tasks to share, and the process may yet be given threads, or save a library.
    host.cores = planned_cores((int)max_i64(available_cores(), 2));

    for (int i = 0; i < LENGTH(levels); i++) {
        const struct level *level = &levels[i];
        if (strncmp(host.triple, level->architecture, strlen(level->architecture)) != 0 ||
            !has_features(host.features, level->features))
            continue;
        host.vector_bytes = level->vector_bytes;
        host.vector_registers = level->vector_registers;
        host.has_fma = level->has_fma;
        lesser[i] = host;
        (void)snprintf(lesser[i].cpu, sizeof lesser[i].cpu, "%s", level->cpu);
        (void)snprintf(lesser[i].features, sizeof lesser[i].features, "%s", level->features);
    }
    host.has_bf16_dot = host.vector_bytes == 64 && has_features(host.features, "+avx512bf16");
}

void pretend_host_is(const target *machine) {
    pretended = machine;
}

const target *host_target(void) {
    static pthread_once_t described = PTHREAD_ONCE_INIT;
    pthread_once(&described, describe_host);
    REQUIRE(host.vector_bytes, FG_ERROR_UNSUPPORTED, "cannot compile for %s; use the interpreter",
            host.triple);
    REQUIRE(host.cores, FG_ERROR_ARGUMENT, "FULGURITE_CORES must be a number from 1 to %d", MOST_CORES);

    if (pretended)
        return pretended;
    const char *wanted = getenv("FULGURITE_CPU");
    if (!wanted || !*wanted || strcmp(wanted, "native") == 0)
        return &host;
    text choices = {0};
    for (int i = 0; i < LENGTH(levels); i++) {
        if (!lesser[i].vector_bytes)
            continue;
        if (strcmp(wanted, lesser[i].cpu) == 0)
            return &lesser[i];
        append(&choices, ", %s", lesser[i].cpu);
    }
    fail(FG_ERROR_UNSUPPORTED, "FULGURITE_CPU is '%s', but this machine runs code for: native%s", wanted,
         choices.at);
}

bool is_host_architecture(const char *triple) {
    return strncmp(triple, host_target()->triple, strcspn(triple, "-") + 1) == 0;
}

static const target *target_at(const struct level *level) {
    target *made = NEW(target, 1);
    (void)snprintf(made->triple, sizeof made->triple, "%s-unknown-linux-gnu", level->architecture);
    (void)snprintf(made->cpu, sizeof made->cpu, "%s", level->cpu);
    (void)snprintf(made->features, sizeof made->features, "%s", level->features);
    made->vector_bytes = level->vector_bytes;
    made->vector_registers = level->vector_registers;
    made->has_fma = level->has_fma;
    made->l1_bytes = USUAL_L1_BYTES;
    made->l2_bytes = USUAL_L2_BYTES;
    made->cores = planned_cores(USUAL_CORES);
    return made;
}

/* A library checks the features of an x86 CPU as it runs. For others it assumes none, and so needs no check.
 */
static const target *native_library_target(void) {
    target *made = COPY(target, host_target(), 1);
    if (is_host_architecture("aarch64-")) {
        strcpy(made->cpu, "generic");
        made->features[0] = 0;
    }
    return made;
}

const target *library_target(const char *triple, const char *cpu) {
    bool is_native = cpu ? strcmp(cpu, "native") == 0 : !triple;
    const target *here = host_target();
    const char *machine = triple ? triple : here->triple;
    text choices = {0};
    for (const struct level *level = levels; level < levels + LENGTH(levels); level++) {
        const char *pattern = format("%s-*%s", level->architecture, triple ? "linux-gnu" : "");
        if (fnmatch(pattern, machine, 0) != 0)
            continue;
        if (is_native && is_host_architecture(machine))
            return native_library_target();
        if (!cpu || strcmp(cpu, level->cpu) == 0)
            return target_at(level);
        append(&choices, "%s%s", choices.count ? ", " : "", level->cpu);
    }
    REQUIRE(choices.at, FG_ERROR_UNSUPPORTED,
            "cannot compile for %s; the targets are x86_64-linux-gnu and aarch64-linux-gnu", machine);
    fail(FG_ERROR_UNSUPPORTED, "cannot compile for the CPU %s; those of %s are: %s", cpu, machine,
         choices.at);
}
