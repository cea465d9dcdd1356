#include "frontend/options.h"

#include <string.h>

enum { MOST_BYTES = 4096 }; /* a larger `size` was left uninitialized, and must not be read up to */

fg_status read_options(const char *function, const void *given, void *defaults, size_t size) {
    if (!given)
        return FG_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size <= sizeof given_size || given_size > MOST_BYTES)
        return report(FG_ERROR_ARGUMENT,
                      "%s: the options' `size` is %zu; set it to the size of the struct, %zu", function,
                      given_size, size);
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i])
            return report(FG_ERROR_UNSUPPORTED,
                          "%s: the options have a `size` of %zu, and set a field past the %zu bytes that "
                          "fulgurite " FULGURITE_VERSION " knows; it takes a newer version",
                          function, given_size, size);
    memcpy(defaults, given, given_size < size ? given_size : size);
    return FG_OK;
}
