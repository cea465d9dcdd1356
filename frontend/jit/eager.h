/* The small jobs that the library does on real tensors. Each is a compiled function like a user's, so it is
 * guarded, recorded on the tape and differentiated by the same code. */
#pragma once

#include "runtime/tensor.h"

typedef enum eager_job {
    EAGER_ADD,        /* (a, b) -> a + b */
    EAGER_ADD_TO,     /* (total, term): in place */
    EAGER_CLONE,      /* (x) -> a row-major copy */
    EAGER_COPY,       /* (target, source): in place */
    EAGER_CAST,       /* (x, a scalar of the new dtype) -> a copy in that dtype */
    EAGER_QUANTIZE,   /* (x, an empty tensor in the scheme) -> x in that scheme */
    EAGER_READ_VIEW,  /* (base, positions) -> the elements at those row-major positions */
    EAGER_WRITE_VIEW, /* (base, positions, view) -> base, with the view's elements at those positions */
    EAGER_JOB_COUNT,
} eager_job;

/* `made` is NULL for a job in place. */
fg_status eager_run(eager_job job, fg_tensor *const *inputs, int input_count, fg_tensor **made);
