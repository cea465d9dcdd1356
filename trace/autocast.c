#include "trace/autocast.h"

#include "trace/schema.h"

/* As in PyTorch, f64 is left alone. */
static bool is_eligible(const value *x) {
    return x && dtype_is_float(x->dtype) && x->dtype != FG_F64;
}

/* The places of the tensors among `args`, whose lists become copies. */
typedef VECTOR(value **) places;

static places eligible_tensors(arg *args, int count) {
    places found = {0};
    for (arg *given = args; given < args + count; given++) {
        if (is_eligible(given->tensor))
            PUSH(found, &given->tensor);
        if (given->kind != ARG_TENSORS)
            continue;
        given->tensors = COPY(value *, given->tensors, given->count);
        for (int i = 0; i < given->count; i++)
            if (is_eligible(given->tensors[i]))
                PUSH(found, &given->tensors[i]);
    }
    return found;
}

const arg *autocast_args(const op *row, const arg *args, fg_dtype lower) {
    autocast_class kind = row->autocast_of ? row->autocast_of((op_args){row, args}) : row->autocast;
    if (kind == AUTOCAST_KEEP)
        return args;
    int count = op_schema(row).count;
    arg *cast = COPY(arg, args, count);
    places tensors = eligible_tensors(cast, count);

    fg_dtype wanted = kind == AUTOCAST_F32 ? FG_F32 : lower;
    EACH (x, tensors)
        if (kind == AUTOCAST_WIDEST && (**x)->dtype != lower)
            wanted = FG_F32;
    EACH (x, tensors)
        if ((**x)->dtype != wanted)
            **x = CALL("to", **x, wanted);
    return cast;
}
