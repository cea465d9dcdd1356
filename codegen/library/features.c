/* The x86 instruction sets that LLVM may choose for our kernels, under its names for them, and where CPUID
 * reports each. Those that it uses only when asked, such as AES, are left out, so that a library runs on
 * every CPU that it can. */
#include "codegen/library/parts.h"

enum { YMM = 0x6, ZMM = 0xe6, APX = 1 << 19 }; /* in XCR0 */
#define EXTENDED 0x80000001

static const standalone_feature known[] = {
    {"sse3", 1, 0, CPUID_ECX, 0},
    {"ssse3", 1, 0, CPUID_ECX, 9},
    {"sse4.1", 1, 0, CPUID_ECX, 19},
    {"sse4.2", 1, 0, CPUID_ECX, 20},
    {"popcnt", 1, 0, CPUID_ECX, 23},
    {"avx", 1, 0, CPUID_ECX, 28, YMM},
    {"avx2", 7, 0, CPUID_EBX, 5, YMM},
    {"fma", 1, 0, CPUID_ECX, 12, YMM},
    {"f16c", 1, 0, CPUID_ECX, 29, YMM},
    {"movbe", 1, 0, CPUID_ECX, 22},
    {"bmi", 7, 0, CPUID_EBX, 3},
    {"bmi2", 7, 0, CPUID_EBX, 8},
    {"lzcnt", EXTENDED, 0, CPUID_ECX, 5},
    {"avx512f", 7, 0, CPUID_EBX, 16, ZMM},
    {"avx512dq", 7, 0, CPUID_EBX, 17, ZMM},
    {"avx512cd", 7, 0, CPUID_EBX, 28, ZMM},
    {"avx512bw", 7, 0, CPUID_EBX, 30, ZMM},
    {"avx512vl", 7, 0, CPUID_EBX, 31, ZMM},
    {"avx512ifma", 7, 0, CPUID_EBX, 21, ZMM},
    {"avx512vbmi", 7, 0, CPUID_ECX, 1, ZMM},
    {"avx512vbmi2", 7, 0, CPUID_ECX, 6, ZMM},
    {"avx512vnni", 7, 0, CPUID_ECX, 11, ZMM},
    {"avx512bitalg", 7, 0, CPUID_ECX, 12, ZMM},
    {"avx512vpopcntdq", 7, 0, CPUID_ECX, 14, ZMM},
    {"avx512fp16", 7, 0, CPUID_EDX, 23, ZMM},
    {"avx512bf16", 7, 1, CPUID_EAX, 5, ZMM},
    {"avxvnni", 7, 1, CPUID_EAX, 4, YMM},
    {"avxifma", 7, 1, CPUID_EAX, 23, YMM},
    {"avxneconvert", 7, 1, CPUID_EDX, 5, YMM},
    {"gfni", 7, 0, CPUID_ECX, 8},
    {"egpr", 7, 1, CPUID_EDX, 21, APX},
    {"sse4a", EXTENDED, 0, CPUID_ECX, 6},
    {"xop", EXTENDED, 0, CPUID_ECX, 11, YMM},
    {"fma4", EXTENDED, 0, CPUID_ECX, 16, YMM},
    {"tbm", EXTENDED, 0, CPUID_ECX, 21},
};

feature_list features_of(const target *machine) {
    feature_list used = {0};
    for (int i = 0; i < LENGTH(known); i++)
        if (has_features(machine->features, format("+%s", known[i].name)))
            PUSH(used, known[i]);
    return used;
}
