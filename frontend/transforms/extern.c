/* fg_extern, which only hands its functions to runtime/externs.h and records the op. */
#include "fulgurite/extern.h"

#include "frontend/transforms/subfunction.h"
#include "trace/externs.h"

typedef struct application {
    extern_entry forward, backward;
    fg_arg inputs, like;
    fg_proxy_list made;
} application;

static void record(void *context) {
    application *a = context;
    REQUIRE(a->forward.function && a->forward.name, FG_ERROR_ARGUMENT, "the function or its name is NULL");
    REQUIRE(!a->backward.function || a->backward.name, FG_ERROR_ARGUMENT, "the backward's name is NULL");
    values inputs = inputs_in(&a->inputs), like = tensors_in(&a->like, "like");
    EACH (model, like)
        REQUIRE(*model, FG_ERROR_ARGUMENT, "`like` cannot hold None");
    a->forward.backward = a->backward.function ? extern_add(a->backward) : NULL;
    a->made = proxies_of(call_extern(extern_add(a->forward), inputs, like));
}

fg_proxy_list fg_apply_extern(fg_location where, const char *name, fg_extern_function *forward,
                              const char *backward_name, fg_extern_function *backward, fg_arg inputs,
                              fg_arg like) {
    application a = {{name, name, forward}, {backward_name, backward_name, backward}, inputs, like};
    capture_step(where, "fg_extern", record, &a);
    return a.made;
}
