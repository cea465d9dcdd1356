#include "support/exceptions.h"

#include <stdexcept>

void throw_exception(void) {
    throw std::runtime_error("from a test");
}

bool throws(void (*work)(void *context), void *context) {
    try {
        work(context);
    } catch (const std::runtime_error &) {
        return true;
    }
    return false;
}
