/* fg_backward: checks the roots, gives each its cotangent, and lends the tape the arithmetic that it lacks.
 */
#include "frontend/jit/eager.h"
#include "frontend/jit/views.h"
#include "frontend/options.h"
#include "runtime/recycle.h"
#include "runtime/tape.h"

static fg_status accumulate(fg_tensor **total, fg_tensor *term, bool persistent) {
    if (*total && persistent && !fg_grad_enabled())
        return eager_run(EAGER_ADD_TO, (fg_tensor *[]){*total, term}, 2, NULL);

    fg_tensor *sum = NULL;
    fg_status status = FG_OK;
    if (*total)
        status = eager_run(EAGER_ADD, (fg_tensor *[]){*total, term}, 2, &sum);
    else if (persistent && !(tensor_is_unshared(term) && tensor_is_row_major(term)))
        status = eager_run(EAGER_CLONE, &term, 1, &sum);
    else
        sum = fg_tensor_retain(term);
    if (!status) {
        fg_tensor_release(*total);
        *total = sum;
    }
    return status;
}

static fg_status check_differentiable(fg_tensor *tensor, const char *role, int index) {
    if (!tensor)
        return report(FG_ERROR_ARGUMENT, "fg_backward: %s %d is NULL", role, index);
    if (!fg_tensor_requires_grad(tensor))
        return report(FG_ERROR_AUTOGRAD, "fg_backward: %s %d, a %s, does not require grad", role, index,
                      TYPE_OF(tensor));
    return view_refresh(tensor);
}

static fg_status make_cotangent(const fg_tensor *root, int index, fg_tensor *given, fg_tensor **cotangent) {
    if (given && !tensor_has_type(given, root->dtype, &root->shape))
        return report(given->dtype == root->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
                      "fg_backward: root %d is a %s, but its cotangent is a %s", index, TYPE_OF(root),
                      TYPE_OF(given));
    if (!given && dtype_is_complex(root->dtype))
        return report(FG_ERROR_DTYPE, "fg_backward: root %d is a %s and not real, so it needs a cotangent",
                      index, TYPE_OF(root));
    if (!given && fg_tensor_count(root) != 1)
        return report(FG_ERROR_SHAPE,
                      "fg_backward: root %d is a %s and not a scalar, so it needs a cotangent", index,
                      TYPE_OF(root));
    shape strides = dense_strides(root->shape);
    backing kind = tensor_is_meta(root) ? BACKING_NONE : BACKING_RECYCLED;
    *cotangent = given ? fg_tensor_retain(given) : tensor_empty(root->dtype, &root->shape, &strides, kind);
    if (!given && fg_tensor_data(*cotangent))
        element_store(root->dtype, (*cotangent)->data, 0, (element){.real = 1});
    return *cotangent ? FG_OK : FG_ERROR_MEMORY;
}

static fg_status check_targets(const fg_backward_options *options) {
    if (options->input_count < 0)
        return report(FG_ERROR_ARGUMENT, "fg_backward: `input_count` is negative");
    if (options->input_count && (!options->inputs || !options->gradients))
        return report_null("fg_backward", options->inputs ? "gradients" : "inputs");
    for (int i = 0; i < options->input_count; i++)
        options->gradients[i] = NULL;
    fg_status status = FG_OK;
    for (int i = 0; !status && i < options->input_count; i++)
        status = check_differentiable(options->inputs[i], "input", i);
    return status;
}

static fg_status walk_from(fg_tensor *const *roots, fg_tensor *const *cotangents, int count,
                           const fg_backward_options *options) {
    bool grad_enabled = fg_set_grad_enabled(options->create_graph);
    fg_status status =
        tape_backward(&(tape_walk){.roots = roots,
                                   .cotangents = cotangents,
                                   .root_count = count,
                                   .retain_graph = options->retain_graph || options->create_graph,
                                   .create_graph = options->create_graph,
                                   .targets = options->inputs,
                                   .gradients = options->gradients,
                                   .target_count = options->input_count,
                                   .accumulate = accumulate});
    fg_set_grad_enabled(grad_enabled);
    for (int i = 0; status && i < options->input_count; i++) {
        fg_tensor_release(options->gradients[i]);
        options->gradients[i] = NULL;
    }
    return status;
}

fg_status fg_backward_with(fg_tensor *const *roots, int root_count, const fg_backward_options *given) {
    fg_backward_options options = {0};
    fg_status status = read_options(__func__, given, &options, sizeof options);
    if (status || (status = check_targets(&options)))
        return status;
    if (!roots || root_count < 1)
        return report(FG_ERROR_ARGUMENT, "%s: there must be at least one root", __func__);

    fg_tensor **cotangents = recycle_take_zeroed((size_t)root_count * sizeof *cotangents);
    if (!cotangents)
        return FG_ERROR_MEMORY;
    for (int i = 0; !status && i < root_count; i++)
        if (!(status = check_differentiable(roots[i], "root", i)))
            status = make_cotangent(roots[i], i, options.cotangents ? options.cotangents[i] : NULL,
                                    &cotangents[i]);
    if (!status)
        status = walk_from(roots, cotangents, root_count, &options);
    for (int i = 0; i < root_count; i++)
        fg_tensor_release(cotangents[i]);
    recycle_give(cotangents);
    return status;
}

fg_status fg_backward(fg_tensor *loss) {
    return fg_backward_with(&loss, 1, NULL);
}
