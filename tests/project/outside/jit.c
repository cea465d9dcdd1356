/* Prints 6 8, by way of the JIT. */
#include <fulgurite/fulgurite.h>
#include <stdio.h>

/* The library has a function of this name too, which it must keep to itself. */
const char *format = "%g %g\n";

static void doubled(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_mul(args[0], 2));
}

int main(void) {
    fg_tensor *x = fg_tensor_new(FG_F32, FG_SHAPE(2), (float[]){3, 4}), *y = NULL;
    fg_function *function = fg_jit(doubled, NULL);
    if (fg_call(function, &x, 1, &y, 1) != FG_OK)
        return puts(fg_last_error());
    const float *elements = fg_tensor_data(y);
    printf(format, elements[0], elements[1]);
    fg_tensor_release(x);
    fg_tensor_release(y);
    fg_function_free(function);
}
