#include "frontend/jit/cache.h"

#include "frontend/jit/settings.h"
#include "frontend/options.h"
#include "runtime/memory.h"
#include "runtime/recycle.h"
#include "trace/spelling.h"
#include "trace/survivors.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CACHE_LIMIT = 64 };

struct fg_function {
    recipe recipe;
    fg_body *body; /* and its context, if the recipe is to run one */
    void *body_context;
    int cache_limit;
    bool silent;

    lock tracing; /* the user's code runs on one thread at a time; warm calls go on meanwhile */
    int traces;
    size_memory sizes;

    lock matching; /* the cache, and its signatures' working space */
    specialization *cache;

    char name[];
};

/* Making and freeing. */

static void declare_sizes(void *context) {
    fg_function *function = ((void **)context)[0];
    const fg_jit_options *options = ((void **)context)[1];
    REQUIRE(options->named_sizes, FG_ERROR_ARGUMENT, "fg_jit_with: `named_sizes` is NULL");
    for (const fg_named_size *each = options->named_sizes;
         each < options->named_sizes + options->named_size_count; each++) {
        REQUIRE(each->name && is_free_name(each->name), FG_ERROR_ARGUMENT,
                "fg_jit_with: a size's name must be one that the trace language allows, such as \"batch\"");
        REQUIRE(each->input >= 0 && each->at_most >= 0 && each->at_most < UNBOUNDED, FG_ERROR_ARGUMENT,
                "fg_jit_with: the input or the bound of the size `%s` is out of range", each->name);
        int64_t at_most = 0;
        for (const fg_named_size *other = options->named_sizes;
             other < options->named_sizes + options->named_size_count; other++)
            if (other->at_most && other->name && strcmp(other->name, each->name) == 0) {
                REQUIRE(!at_most || at_most == other->at_most, FG_ERROR_ARGUMENT,
                        "fg_jit_with: the size `%s` has two bounds", each->name);
                at_most = other->at_most;
            }
        naming_declare(&function->sizes, format("input%d", each->input), each->dim, each->name, at_most);
    }
}

fg_function *function_new(trace_builder *build, void *context, const fg_jit_options *given) {
    fg_jit_options options = {0};
    if (read_options("fg_jit_with", given, &options, sizeof options))
        return NULL;
    if ((unsigned)options.executor > FG_EXECUTOR_INTERPRETER || options.cache_limit < 0) {
        report(FG_ERROR_ARGUMENT, "fg_jit_with: %s",
               options.cache_limit < 0 ? "`cache_limit` is negative" : "`executor` is not an fg_executor");
        return NULL;
    }
    const char *name = options.name ? options.name : "function";
    fg_function *made = memory_allocate(sizeof *made + strlen(name) + 1);
    if (!made)
        return NULL;
    memcpy(made->name, name, strlen(name) + 1);
    made->recipe = (recipe){made->name,
                            build,
                            context,
                            options.executor ? options.executor : default_executor(),
                            options.check_finite,
                            options.data_parallel,
                            options.memory_budget,
                            {&made->sizes}};
    made->cache_limit = options.cache_limit ? options.cache_limit : DEFAULT_CACHE_LIMIT;
    if (options.named_size_count && protect(&made->sizes.memory, declare_sizes, (void *[]){made, &options})) {
        fg_function_free(made);
        return NULL;
    }
    return made;
}

static void build_from_body(trace *begun, void *context) {
    (void)begun;
    const fg_function *function = context;
    capture_body(function->body, function->body_context);
}

fg_function *fg_jit_with(fg_body *body, void *context, const fg_jit_options *options) {
    if (!body) {
        report_null("fg_jit", "body");
        return NULL;
    }
    fg_function *made = function_new(build_from_body, NULL, options);
    if (made) {
        made->recipe.context = made;
        made->recipe.shows_strides = true;
        made->body = body;
        made->body_context = context;
    }
    return made;
}

fg_function *fg_jit(fg_body *body, void *context) {
    return fg_jit_with(body, context, NULL);
}

static void build_from_trace(trace *begun, void *context) {
    const trace *recorded =
        trace_copy_to_keep(context, KEEP_ALL); // a specialization may outlive the original
    current_trace = begun;
    int count = recorded->parameters.count;
    REQUIRE(begun->parameters.count == count, FG_ERROR_ARGUMENT, "`%s` takes %d inputs, but the call has %d",
            begun->name, count, begun->parameters.count);
    values inputs = no_values(count);
    for (int i = 0; i < count; i++) {
        const value *expected = recorded->parameters.at[i].value;
        value *given = inputs.at[i] = begun->parameters.at[i].value;
        given->name = expected->name ? expected->name : given->name;
        if (given->dtype != expected->dtype || !shape_equal(given->shape, expected->shape))
            fail(given->dtype == expected->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
                 "`%s` must be %s, but it is %s", given->name, value_type_text(expected),
                 value_type_text(given));
    }
    values results = trace_inline(recorded, inputs);
    EACH (returned, results)
        trace_return(*returned);
}

fg_function *function_with_sizes(trace_builder *build, void *context, const trace *declared,
                                 const fg_jit_options *options) {
    fg_function *made = function_new(build, context, options);
    if (made)
        made->recipe.sizes = (size_origin){.declared = declared->sizes ? declared : NULL};
    return made;
}

fg_function *function_of_trace(const trace *recorded, const fg_jit_options *options) {
    return function_with_sizes(build_from_trace, (void *)recorded, recorded, options);
}

fg_function *function_copy(const fg_function *original) {
    fg_function *made = function_new(NULL, NULL, &(fg_jit_options){sizeof(fg_jit_options), original->name});
    if (made) {
        made->recipe = original->recipe;
        made->recipe.executor = FG_EXECUTOR_JIT;
        made->recipe.sizes.memory = NULL;
        made->cache_limit = INT_MAX;
    }
    return made;
}

void function_silence(fg_function *function) {
    function->silent = true;
    function->recipe.sizes.memory = NULL;
}

bool function_is_silent(const fg_function *function) {
    return function->silent;
}

static void release_all(specialization *list) {
    for (specialization *next = NULL; list; list = next) {
        next = list->next;
        specialization_release(list);
    }
}

void fg_function_free(fg_function *function) {
    if (!function)
        return;
    release_all(function->cache);
    naming_end(&function->sizes);
    memory_free(function);
    recycle_trim();
}

/* Finding the specialization for a call. */

static fg_status bind_to(specialization *chosen, binding *found) {
    size_t size_bytes = sizes_of(chosen) ? (size_t)sizes_of(chosen)->count * sizeof *found->sizes : 0;
    found->slots =
        recycle_take_zeroed((size_t)chosen->program->slot_count * sizeof *found->slots + size_bytes);
    if (!found->slots)
        return FG_ERROR_MEMORY;
    if (size_bytes)
        found->sizes =
            memcpy(found->slots + chosen->program->slot_count, chosen->signature.sizes, size_bytes);
    for (int i = 0; i < chosen->signature.bound.count; i++)
        found->slots[i] = chosen->signature.bound.at[i];
    found->specialization = specialization_retain(chosen);
    return FG_OK;
}

void binding_end(binding *found) {
    recycle_give(found->slots);
    specialization_release(found->specialization);
}

static bool has_named_inputs(const specialization *traced) {
    bool found = false;
    for (int i = 0; sizes_of(traced) && i < sizes_of(traced)->count; i++)
        found |= traced->signature.readings[i].parameter >= 0;
    return found;
}

/* A library must have just the declared names, and other users of a trace need plain sizes. */
static bool suits(const fg_function *function, const specialization *traced, naming_policy naming) {
    if (!function->recipe.sizes.memory)
        return true;
    bool is_for_library = sizes_of(traced) && !sizes_of(traced)->retraces;
    if (naming == NAME_FOR_LIBRARY)
        return is_for_library || (!sizes_of(traced) && !function->sizes.has_declarations);
    return !is_for_library && (naming == NAME_WHAT_CHANGES || !has_named_inputs(traced));
}

/* Static code is the faster, so a trace for just these sizes is preferred, however long ago it was used. */
static specialization **find_match(fg_function *function, const request *call, mismatch *why) {
    for (int named = 0; named < 2; named++)
        for (specialization **link = &function->cache; *link; link = &(*link)->next)
            if (!sizes_of(*link) == !named && suits(function, *link, call->naming) &&
                signature_match(&(*link)->signature, call, link == &function->cache ? why : NULL))
                return link;
    return NULL;
}

/* Leaves `found` empty if nothing matches; `why` then says how the call differs from the last one. */
static fg_status search(fg_function *function, const request *call, binding *found, mismatch *why) {
    lock_take(&function->matching);
    specialization **link = find_match(function, call, why), *match = link ? *link : NULL;
    if (match) {
        *link = match->next;
        match->next = function->cache;
        function->cache = match;
    }
    fg_status status = match ? bind_to(match, found) : FG_OK;
    lock_give(&function->matching);
    return status;
}

static void insert(fg_function *function, specialization *fresh) {
    lock_take(&function->matching);
    fresh->next = function->cache;
    function->cache = fresh;
    specialization **link = &function->cache;
    for (int kept = 0; *link && kept < function->cache_limit; kept++)
        link = &(*link)->next;
    specialization *evicted = *link;
    *link = NULL;
    lock_give(&function->matching);
    release_all(evicted);
}

static void log_retrace(const fg_function *function, const mismatch *why) {
    char message[sizeof why->at + 256];
    (void)snprintf(message, sizeof message, "`%.128s` is traced again (trace %d), because %s", function->name,
                   function->traces + 1, why->at);
    log_message(message);
}

static void begin_naming(void *context) {
    naming_begin_call(((void **)context)[0], ((const request *)((void **)context)[1])->naming);
}

static void learn(void *context) {
    *(bool *)((void **)context)[1] = naming_learn(((void **)context)[0]);
}

static fg_status trace_with_lessons(fg_function *function, const request *call, specialization **made) {
    size_memory *sizes = function->recipe.sizes.memory;
    if (!sizes)
        return specialization_new(&function->recipe, call, made);
    fg_status status = protect(&sizes->memory, begin_naming, (void *[]){sizes, (void *)call});
    for (bool tries_again = !status; tries_again;) {
        status = specialization_new(&function->recipe, call, made);
        tries_again = false;
        if (status && status != FG_ERROR_MEMORY &&
            protect(&sizes->memory, learn, (void *[]){sizes, &tries_again}))
            return last_status();
    }
    if (!status)
        naming_succeed(sizes);
    return status;
}

static fg_status trace_unless_found(fg_function *function, const request *call, binding *found) {
    mismatch why = {""};
    fg_status status = search(function, call, found, &why); // another thread may have traced it meanwhile
    if (status || found->specialization)
        return status;
    if (function->traces && !function->silent)
        log_retrace(function, &why);

    specialization *fresh = NULL;
    if ((status = trace_with_lessons(function, call, &fresh)))
        return status;
    function->traces++;
    status = bind_to(fresh, found);
    insert(function, fresh);
    return status;
}

static fg_status lock_tracing(fg_function *function) {
    if (lock_is_mine(&function->tracing))
        return report(FG_ERROR_ARGUMENT, "`%s` calls itself while it is being traced", function->name);
    lock_take(&function->tracing);
    return FG_OK;
}

static void unlock_tracing(fg_function *const *locked) {
    lock_give(&(*locked)->tracing);
}

fg_status function_bind(fg_function *function, const request *call, binding *found) {
    *found = (binding){0};
    fg_status status = search(function, call, found, NULL);
    if (status || found->specialization || (status = lock_tracing(function)))
        return status;
    ON_EXIT(unlock_tracing) fg_function *locked = function;
    return trace_unless_found(locked, call, found);
}

typedef struct capturing {
    const recipe *source;
    const request *call;
    signature *made;
} capturing;

static void capture_aside(void *context) {
    const capturing *job = context;
    if (job->source->sizes.memory)
        naming_begin_call(job->source->sizes.memory, job->call->naming);
    capture_call(job->source, job->call, job->made);
}

fg_status function_capture(fg_function *function, const request *call, signature *made) {
    fg_status status = lock_tracing(function);
    if (status)
        return status;
    ON_EXIT(unlock_tracing) fg_function *locked = function;
    return protect(arena_current(), capture_aside, &(capturing){&locked->recipe, call, made});
}
