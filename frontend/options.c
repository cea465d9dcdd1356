#include "frontend/options.h"

#include <string.h>

fg_status read_options(const char *function, const void *given, void *defaults, size_t size) {
    if (!given)
        return FG_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size <= sizeof given_size || given_size > size)
        return report(FG_ERROR_ARGUMENT,
                      "%s: the options' `size` is %zu; set it to the size of the struct, %zu", function,
                      given_size, size);
    memcpy(defaults, given, given_size);
    return FG_OK;
}
