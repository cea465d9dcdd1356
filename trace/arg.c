/* Making, reading and comparing the arguments of ops. */
#include "trace/op.h"

#include <math.h>
#include <string.h>

arg arg_none(void) {
    return (arg){.kind = ARG_NONE};
}

arg arg_bool(bool truth) {
    return (arg){.kind = ARG_BOOL, .integer = truth, .real = truth};
}

arg arg_int(int64_t integer) {
    return (arg){.kind = ARG_INT, .integer = integer, .real = size_is_named(integer) ? NAN : (double)integer};
}

arg arg_float(double real) {
    return (arg){.kind = ARG_FLOAT, .real = real};
}

arg arg_complex(double real, double imaginary) {
    return (arg){.kind = ARG_COMPLEX, .real = real, .imaginary = imaginary};
}

arg arg_dtype(fg_dtype dtype) {
    return (arg){.kind = ARG_DTYPE, .integer = dtype};
}

arg arg_string(const char *string) {
    return string ? (arg){.kind = ARG_STRING, .string = COPY(char, string, strlen(string) + 1)} : arg_none();
}

arg arg_tensor(value *tensor) {
    return tensor ? (arg){.kind = ARG_TENSOR, .tensor = tensor} : arg_none();
}

arg arg_tensors(values tensors) {
    return (arg){
        .kind = ARG_TENSORS, .count = tensors.count, .tensors = COPY(value *, tensors.at, tensors.count)};
}

arg arg_ints(shape ints) {
    return (arg){.kind = ARG_INTS, .count = ints.rank, .ints = COPY(int64_t, ints.at, ints.rank)};
}

arg arg_list(const arg *items, int count) {
    int of_kind[ARG_TRACE + 1] = {0};
    for (int i = 0; i < count; i++)
        of_kind[items[i].kind]++;

    if (of_kind[ARG_INT] == count) {
        int64_t *ints = NEW(int64_t, count);
        for (int i = 0; i < count; i++)
            ints[i] = items[i].integer;
        return (arg){.kind = ARG_INTS, .count = count, .ints = ints};
    }
    if (of_kind[ARG_TENSOR] && of_kind[ARG_TENSOR] + of_kind[ARG_NONE] == count) {
        value **tensors = NEW(value *, count);
        for (int i = 0; i < count; i++)
            tensors[i] = items[i].tensor;
        return (arg){.kind = ARG_TENSORS, .count = count, .tensors = tensors};
    }
    // A node's operands are found one level deep, so no tensor may hide further down.
    REQUIRE(!of_kind[ARG_TENSOR] && !of_kind[ARG_TENSORS], FG_ERROR_ARGUMENT,
            "a list that holds tensors can hold nothing else, and cannot be nested");
    return (arg){.kind = ARG_LIST, .count = count, .items = COPY(arg, items, count)};
}

arg arg_trace(const trace *body) {
    return (arg){.kind = ARG_TRACE, .body = body};
}

arg arg_keyword(const char *keyword, arg given) {
    given.keyword = keyword;
    return given;
}

arg arg_number(element number, fg_dtype dtype) {
    if (dtype_is_differentiable(dtype))
        return arg_float(number.real);
    return dtype == FG_BOOL ? arg_bool(number.integer) : arg_int(number.integer);
}

shape arg_shape(arg ints) {
    return shape_of(ints.ints, ints.count);
}

arg arg_item(arg list, int position) {
    if (list.kind == ARG_INTS)
        return arg_int(list.ints[position]);
    return list.kind == ARG_TENSORS ? arg_tensor(list.tensors[position]) : list.items[position];
}

element arg_element(arg number, fg_dtype dtype) {
    REQUIRE(arg_imaginary(number) == 0, FG_ERROR_DTYPE, "a complex number cannot be converted to %s",
            dtype_name(dtype));
    if (number.kind == ARG_FLOAT || number.kind == ARG_COMPLEX)
        return element_convert((element){.real = number.real}, FG_F64, dtype);
    return element_convert((element){.integer = size_fixed(number.integer)}, FG_I64, dtype);
}

static bool have_same_bits(double a, double b) {
    return (element){.real = a}.integer == (element){.real = b}.integer;
}

bool arg_equal(arg a, arg b) {
    if (a.kind != b.kind || a.count != b.count || a.tensor != b.tensor || a.integer != b.integer)
        return false;
    for (int i = 0; i < a.count; i++)
        if (!arg_equal(arg_item(a, i), arg_item(b, i)))
            return false;
    if (a.kind == ARG_STRING)
        return strcmp(a.string, b.string) == 0;
    if (a.kind == ARG_TRACE)
        return a.body == b.body;
    return have_same_bits(a.real, b.real) && have_same_bits(arg_imaginary(a), arg_imaginary(b));
}
