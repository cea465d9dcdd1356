/* C++ exceptions, for tests that are written in C. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

void throw_exception(void);

/* Runs `work`, and catches what throw_exception throws. */
bool throws(void (*work)(void *context), void *context);

#ifdef __cplusplus
}
#endif
