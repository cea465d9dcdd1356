/* What every other header needs: statuses, dtypes and source locations. */
#ifndef FULGURITE_BASE_H
#define FULGURITE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define FG_API extern "C" __attribute__((visibility("default")))
#else
#define FG_API __attribute__((visibility("default")))
#endif

/* Of the library that is running, such as "0.2.0". The library owns it. */
FG_API const char *fg_version(void);

/* The outcome of a call. The numbers never change; new ones are added at the end. */
typedef enum fg_status {
    FG_OK = 0,
    FG_ERROR_ARGUMENT = 1,        /* a NULL, a wrong count, or a value that the function does not take */
    FG_ERROR_SHAPE = 2,           /* shapes, dims or strides that do not fit */
    FG_ERROR_DTYPE = 3,           /* a dtype that the op does not take */
    FG_ERROR_AUTOGRAD = 4,        /* a write to a leaf, or a gradient that cannot be taken */
    FG_ERROR_SYNTAX = 5,          /* text that is not a program */
    FG_ERROR_FILE = 6,            /* a file that cannot be read or written, or is damaged */
    FG_ERROR_MEMORY = 7,          /* memory ran out */
    FG_ERROR_LIMIT = 8,           /* past one of the documented limits */
    FG_ERROR_INDEX = 9,           /* at run time: an index out of range */
    FG_ERROR_LINALG = 10,         /* at run time: a singular or not positive definite matrix */
    FG_ERROR_DIVIDE_BY_ZERO = 11, /* at run time: an integer division by zero */
    FG_ERROR_CHECK = 12,          /* at run time: a `check` that does not hold */
    FG_ERROR_UNSUPPORTED = 13,    /* valid, but not something this build or this CPU can do */
    FG_ERROR_INTERNAL = 14,       /* a fault in fulgurite */
    FG_ERROR_DISTRIBUTED = 15,    /* another rank failed, left, or traced a different program */
} fg_status;

/* The message of this thread's last failed call. The library owns it, until that thread's next failure. */
FG_API const char *fg_last_error(void);

/* The status of that same failure, for a function that reports one by returning NULL. */
FG_API fg_status fg_last_status(void);

/* The numbers never change. A complex element is its real part and then its imaginary part, as in C. */
typedef enum fg_dtype {
    FG_BOOL,
    FG_U8,
    FG_I8,
    FG_I32,
    FG_I64,
    FG_F16,
    FG_BF16,
    FG_F32,
    FG_F64,
    FG_I16,
    FG_C64,  /* two f32 */
    FG_C128, /* two f64 */
} fg_dtype;

/* A line of the user's program. */
typedef struct fg_location {
    const char *file;
    int line;
} fg_location;

#endif
