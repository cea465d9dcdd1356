/* Compiling items into objects, and loading them. */
#include "codegen/llvm/object.h"
#include "runtime/memory.h"
#include "support/settings.h"
#include "support/test.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ITEMS = 40, FAULTY_ITEM = 13 };

typedef enum fault { NO_FAULT, FAILS, LACKS_RETURN, CALLS_UNKNOWN } fault;

typedef struct chain {
    int step;
    fault fault;
} chain;

static LLVMValueRef declared(const emitter *e, const char *name, LLVMTypeRef type) {
    LLVMValueRef function = LLVMGetNamedFunction(e->module, name);
    return function ? function : LLVMAddFunction(e->module, name, type);
}

/* Each item adds `step` to what the next returns, wherever that one is compiled. */
static void emit_link(const emitter *e, int item, const void *context) {
    const chain *links = context;
    fault here = item == FAULTY_ITEM ? links->fault : NO_FAULT;
    LLVMTypeRef i32 = memory_type(e, FG_I32), type = LLVMFunctionType(i32, NULL, 0, false);
    emit_function(e, format("link%d", item), type);
    REQUIRE(here != FAILS, FG_ERROR_LIMIT, "item %d is too much", item);
    LLVMValueRef sum = LLVMConstInt(i32, links->step, false);
    if (item + 1 < ITEMS) {
        const char *next = here == CALLS_UNKNOWN ? "no_such_function" : format("link%d", item + 1);
        sum = LLVMBuildAdd(e->builder, sum,
                           LLVMBuildCall2(e->builder, type, declared(e, next, type), NULL, 0, ""), "");
    }
    if (here != LACKS_RETURN)
        LLVMBuildRet(e->builder, sum);
}

typedef struct loading {
    chain links;
    loaded_code *code;
    int (*first)(void);
} loading;

static void load_chain(void *context) {
    loading *job = context;
    objects code = compile_items(host_target(), emit_link, ITEMS, &job->links);
    job->code = code_load(code, (const char *[]){"link0"}, 1, (void **)&job->first);
}

static fg_status attempt(void (*body)(void *context), void *context) {
    arena memory = {0};
    fg_status status = protect(&memory, body, context);
    arena_free(&memory);
    return status;
}

static void *load_on_thread(void *context) {
    ck_assert_int_eq(attempt(load_chain, context), FG_OK);
    return NULL;
}

TEST(threads_load_programs_with_the_same_names) {
    loading jobs[4];
    pthread_t threads[LENGTH(jobs)];
    for (int i = 0; i < LENGTH(jobs); i++) {
        jobs[i] = (loading){.links.step = i};
        ck_assert_int_eq(pthread_create(&threads[i], NULL, load_on_thread, &jobs[i]), 0);
    }
    for (int i = 0; i < LENGTH(jobs); i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < LENGTH(jobs); i++) {
        ck_assert_int_eq(jobs[i].first(), i * ITEMS);
        code_unload(jobs[i].code);
    }
}

TEST(unloading_unmaps_the_code) {
    loading job = {0};
    ck_assert_int_eq(attempt(load_chain, &job), FG_OK);
    void *page = (void *)((uintptr_t)job.first & -(uintptr_t)getpagesize());
    ck_assert_int_eq(msync(page, 1, MS_ASYNC), 0);
    code_unload(job.code);
    ck_assert_int_eq(msync(page, 1, MS_ASYNC), -1);
}

static const struct {
    fault fault;
    fg_status status;
    const char *message;
} FAULTS[] = {
    {FAILS, FG_ERROR_LIMIT, "item 13 is too much"},
    {LACKS_RETURN, FG_ERROR_INTERNAL, "'link13' does not have terminator"},
    {CALLS_UNKNOWN, FG_ERROR_INTERNAL, "no_such_function"},
};

TEST_LOOP(a_fault_in_one_item_reaches_the_caller, LENGTH(FAULTS)) {
    ck_assert_int_eq(attempt(load_chain, &(loading){.links.fault = FAULTS[_i].fault}), FAULTS[_i].status);
    ck_assert_msg(strstr(fg_last_error(), FAULTS[_i].message), "%s", fg_last_error());
}

TEST(each_allocation_may_fail) {
    loading job = {.links.step = 1};
    int failures = 0;
    for (fg_status status = FG_ERROR_MEMORY; status != FG_OK; failures++) {
        ck_assert_int_eq(status, FG_ERROR_MEMORY);
        memory_fail_at(memory_allocation_count() + failures);
        status = attempt(load_chain, &job);
    }
    memory_fail_at(-1);
    ck_assert_int_gt(failures, 3);
    ck_assert_int_eq(job.first(), ITEMS);
    code_unload(job.code);
}

static void compile_twice(void *context) {
    objects a = compile_items(host_target(), emit_link, ITEMS, context);
    objects b = compile_items(host_target(), emit_link, ITEMS, context);
    ck_assert_int_gt(a.count, 1);
    ck_assert_int_eq(a.count, b.count);
    for (int i = 0; i < a.count; i++) {
        ck_assert_uint_eq(a.at[i].size, b.at[i].size);
        ck_assert_mem_eq(a.at[i].bytes, b.at[i].bytes, a.at[i].size);
    }
}

TEST(the_same_items_give_the_same_bytes) {
    ck_assert_int_eq(attempt(compile_twice, &(chain){0}), FG_OK);
}

static void print_both_ways(void *context) {
    ck_assert_ptr_nonnull(
        strstr(print_items(host_target(), emit_link, ITEMS, context, false), "define i32 @link39()"));
    ck_assert_ptr_nonnull(strstr(print_items(host_target(), emit_link, ITEMS, context, true), "link39:"));
    target arm = {"aarch64-linux-gnu", "generic", .vector_bytes = 16};
    ck_assert_ptr_nonnull(strstr(print_items(&arm, emit_link, ITEMS, context, true), "bl\tlink39"));
}

TEST(items_print_as_ir_and_as_assembly) {
    ck_assert_int_eq(attempt(print_both_ways, &(chain){0}), FG_OK);
}

static void describe(void *context) {
    *(target *)context = *host_target();
}

TEST(the_environment_selects_a_lesser_cpu) {
    target machine;
    if (select_cpu(CPU_SSE2)) {
        ck_assert_int_eq(attempt(describe, &machine), FG_OK);
        ck_assert(machine.vector_bytes == 16 && !machine.has_fma);
    }
    setenv("FULGURITE_CPU", "z80", true);
    ck_assert_int_eq(attempt(describe, &machine), FG_ERROR_UNSUPPORTED);
    ck_assert_ptr_nonnull(strstr(fg_last_error(), "FULGURITE_CPU is 'z80'"));
    select_cpu(CPU_HOST);
    ck_assert_int_eq(attempt(describe, &machine), FG_OK);
    ck_assert(machine.l1_bytes > 0 && machine.l2_bytes > machine.l1_bytes && machine.cores > 0);
}
