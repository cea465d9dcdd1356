/* Fails unless one safetensors file has every tensor of another, with nearly the same elements.
 * Usage: compare GOT EXPECTED */
#include <fulgurite/fulgurite.h>
#include <stdio.h>

static void all_close(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy got = fg_to(args[0], FG_F64), expected = fg_to(args[1], FG_F64);
    fg_return(trace, fg_all(fg_le(fg_abs(fg_sub(got, expected)), 1e-5)));
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    fg_safetensors *got = fg_safetensors_load(argv[1]), *expected = fg_safetensors_load(argv[2]);
    fg_function *compare = fg_jit(all_close, NULL);
    int wrong = fg_safetensors_count(expected) == 0;
    for (int i = 0; i < fg_safetensors_count(expected); i++) {
        const char *name = fg_safetensors_name(expected, i);
        fg_tensor *both[] = {fg_safetensors_get(got, name), fg_safetensors_get(expected, name)},
                  *close = NULL;
        if (fg_call(compare, both, 2, &close, 1) || fg_tensor_item(close) != 1) {
            printf("%s differs\n", name);
            wrong++;
        }
        fg_tensor_release(close);
    }
    fg_function_free(compare);
    fg_safetensors_free(got);
    fg_safetensors_free(expected);
    return wrong != 0;
}
