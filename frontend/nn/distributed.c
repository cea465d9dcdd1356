/* Joining a job, and starting its ranks from one model. */
#include "frontend/jit/capture.h"
#include "frontend/nn/module.h"
#include "runtime/distributed/job.h"
#include "trace/build.h"

fg_status fg_join(const fg_transport *transport) {
    int cores = 0;
    fg_status status = transport ? job_join(transport, &cores) : report_null(__func__, "transport");
    if (!status)
        fg_set_threads((int)min_i64(max_i64(cores, 1), fg_threads()));
    return status;
}

typedef struct broadcast {
    const fg_module *module;
    int root;
} broadcast;

static void record_broadcast(trace *begun, void *context) {
    const broadcast *job = context;
    current_origin = (origin){.op = "fg_module_broadcast"};
    begun->no_grad = true;
    EACH (item, job->module->members) {
        value *x = captured_value(capture_named(&(*item)->tensor, (*item)->name));
        if (x)
            CALL_TUPLE("copy_", x, CALL("broadcast_from", x, job->root));
    }
}

fg_status fg_module_broadcast(fg_module *module, int root) {
    fg_status status = module_check(__func__, module);
    if (status)
        return status;
    fg_function *function = function_new(record_broadcast, &(broadcast){module, root},
                                         &(fg_jit_options){sizeof(fg_jit_options), __func__});
    status = function ? fg_call(function, NULL, 0, NULL, 0) : last_status();
    fg_function_free(function);
    return status;
}
