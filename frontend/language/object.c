#include "frontend/language/object.h"

#include "trace/measure.h"

#include "trace/build.h"
#include "trace/spelling.h"

#include <complex.h>
#include <math.h>
#include <string.h>

object object_of(arg given) {
    return (object){given, .integer = given.integer};
}

static object integer_object(wide_integer integer) {
    return (object){{.kind = ARG_INT, .integer = (int64_t)integer, .real = (double)integer},
                    .integer = integer};
}

static void require_no_overflow(bool overflowed) {
    REQUIRE(!overflowed, FG_ERROR_LIMIT, "this integer needs more than 128 bits; write it as a float");
}

/* Recurses to MAX_LIST_DEPTH. */
arg object_arg(object x) {
    if (object_is_list(x)) {
        arg *items = NEW(arg, x.arg.count);
        for (int i = 0; i < x.arg.count; i++)
            items[i] = object_arg(x.items[i]);
        return arg_list(items, x.arg.count);
    }
    REQUIRE(!x.computed, FG_ERROR_UNSUPPORTED,
            "a float that comes from named sizes cannot be an item of a list");
    REQUIRE(!x.function, FG_ERROR_ARGUMENT, "a function cannot be an item of an op's list");
    REQUIRE(x.integer == x.arg.integer, FG_ERROR_LIMIT,
            "the integer %s does not fit in 64 bits; write it as a float", real_text(x.arg.real));
    return x.arg;
}

/* Python allows one underscore between digits. Any other is left in, and spoils the number. */
static const char *without_underscores(const char *literal) {
    char *digits = format("%s", literal), *end = digits;
    for (const char *c = literal; *c; c++)
        if (*c != '_' || strchr("_.+-", c[-1]) || strchr("_.+-", c[1]))
            *end++ = *c;
    *end = 0;
    return digits;
}

static bool read_integer(const char *digits, int base, wide_integer *integer) {
    for (const char *c = digits; *c; c++) {
        int digit = *c >= '0' && *c <= '9' ? *c - '0' : (*c | 0x20) - 'a' + 10;
        if (digit < 0 || digit >= base)
            return false;
        require_no_overflow(__builtin_mul_overflow(*integer, base, integer) ||
                            __builtin_add_overflow(*integer, digit, integer));
    }
    return *digits;
}

object object_number(const char *literal) {
    const char *digits = without_underscores(literal);
    int prefix = digits[0] == '0' ? digits[1] | 0x20 : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    wide_integer integer = 0;
    double real = 0;
    int last = (int)strlen(digits) - 1;
    if (base == 10 && (digits[last] | 0x20) == 'j') {
        if (read_real(format("%.*s", last, digits), &real))
            return object_of(arg_complex(0, real));
    } else if (base == 10 && strpbrk(digits, ".eE")) {
        if (read_real(digits, &real))
            return object_of(arg_float(real));
    } else if (read_integer(digits + (base == 10 ? 0 : 2), base, &integer)) {
        REQUIRE(base != 10 || *digits != '0' || !integer, FG_ERROR_SYNTAX,
                "an integer cannot start with 0; write %s", digits + strspn(digits, "0"));
        return integer_object(integer);
    }
    fail(FG_ERROR_SYNTAX, "%.40s is not a number; write one like 3, 0.5 or 1e-4", literal);
}

static void require_few_items(wide_integer count) {
    REQUIRE(count <= MAX_LIST_ITEMS, FG_ERROR_LIMIT,
            "a list may hold at most %d items; pass large data as a parameter", MAX_LIST_ITEMS);
}

/* Rebinding a name can deepen a list, or double it, on every line. What reads lists relies on these bounds.
 */
object object_list(const object *items, int count) {
    object list = {{.kind = ARG_LIST, .count = count}, .items = items, .depth = 1};
    for (int i = 0; i < count; i++) {
        list.depth = (int)max_i64(list.depth, items[i].depth + 1);
        list.weight += items[i].weight + 1;
        require_few_items(list.weight);
    }
    REQUIRE(list.depth <= MAX_LIST_DEPTH, FG_ERROR_LIMIT, "lists may nest at most %d deep", MAX_LIST_DEPTH);
    return list;
}

object object_of_results(values results) {
    object *items = NEW(object, results.count);
    for (int i = 0; i < results.count; i++)
        items[i] = object_of(arg_tensor(results.at[i]));
    return results.bare ? items[0] : object_list(items, results.count);
}

static bool is_plain_real(arg given) {
    return arg_is_number(given) && given.kind != ARG_COMPLEX && !given.keyword && !arg_is_named_size(given);
}

/* Of two numbers, `complex` is Python's own, which is how a complex number prints. So are `min` and
 * `max` of two integers. */
object object_call(const char *name, const arg *args, int count) {
    if (count == 2 && is_plain_real(args[0]) && is_plain_real(args[1]) && strcmp(name, "complex") == 0)
        return object_of(arg_complex(args[0].real, args[1].real));
    if (count == 2 && args[0].kind == ARG_INT && args[1].kind == ARG_INT &&
        (strcmp(name, "min") == 0 || strcmp(name, "max") == 0))
        return object_of(arg_int(
            (strcmp(name, "min") == 0 ? size_lesser : size_greater)(args[0].integer, args[1].integer)));
    current_origin.op = name;
    if (strcmp(name, "measure") != 0)
        return object_of_results(apply_named(name, args, count));
    REQUIRE(count == 2 && args[0].tensor && args[1].kind == ARG_INT, FG_ERROR_ARGUMENT,
            "it takes a tensor that holds a count, and the most that this may be");
    return object_of(arg_int(ir_measure(args[0].tensor, args[1].integer)));
}

const char *object_description(object x) {
    switch (x.arg.kind) {
    case ARG_NONE: return "None";
    case ARG_BOOL: return "a bool";
    case ARG_INT: return "an int";
    case ARG_FLOAT: return "a float";
    case ARG_COMPLEX: return "a complex number";
    case ARG_DTYPE: return "a dtype";
    case ARG_STRING: return "a string";
    case ARG_TRACE: return "a function";
    case ARG_TENSOR: return format("a tensor %s", value_type_text(x.arg.tensor));
    default: return format("a tuple of %d", x.arg.count);
    }
}

const char *object_advice(object x) {
    bool holds_tensors = object_is_list(x) && x.arg.count && x.items[0].arg.tensor;
    return !holds_tensors
               ? ""
               : format("; unpack the tuple first, as in `a,%s = ...`", x.arg.count == 1 ? "" : " b");
}

values object_tensors(object returned) {
    bool is_list = object_is_list(returned);
    values tensors = no_values(is_list ? returned.arg.count : returned.arg.kind != ARG_NONE);
    for (int i = 0; i < tensors.count; i++) {
        object item = is_list ? returned.items[i] : returned;
        REQUIRE(item.arg.tensor, FG_ERROR_ARGUMENT, "a function returns tensors, and this includes %s%s",
                object_description(item), object_advice(item));
        tensors.at[i] = item.arg.tensor;
    }
    return tensors;
}

static bool is_integer(object x) {
    return x.arg.kind == ARG_INT || x.arg.kind == ARG_BOOL;
}

static bool is_tensor(object x) {
    return x.arg.kind == ARG_TENSOR;
}

static wide_integer integer_power(wide_integer base, wide_integer exponent) {
    wide_integer power = 1;
    for (; exponent; exponent /= 2) {
        require_no_overflow(exponent % 2 && __builtin_mul_overflow(power, base, &power));
        require_no_overflow(exponent > 1 && __builtin_mul_overflow(base, base, &base));
    }
    return power;
}

static double real_power(double base, double exponent) {
    double power = pow(base, exponent);
    if (isfinite(base) && isfinite(exponent)) {
        REQUIRE(base != 0 || exponent >= 0, FG_ERROR_ARGUMENT, "0 cannot be raised to a negative power");
        REQUIRE(!isnan(power), FG_ERROR_ARGUMENT, "a negative number to a fractional power is not real");
        REQUIRE(isfinite(power), FG_ERROR_ARGUMENT, "this power is too large for a float");
    }
    return power;
}

static double complex complex_of(arg number) {
    union {
        double parts[2];
        double complex whole;
    } both = {{number.real, arg_imaginary(number)}};
    return both.whole;
}

static object operate_on_complex_numbers(const char *symbol, double complex a, double complex b) {
    bool is_power = strcmp(symbol, "**") == 0;
    REQUIRE(is_power ? a != 0 || (creal(b) >= 0 && cimag(b) == 0) : *symbol != '/' || b != 0,
            FG_ERROR_ARGUMENT, "complex division by zero");
    double complex z = is_power         ? (b == 0 ? 1 : cpow(a, b))
                       : *symbol == '+' ? a + b
                       : *symbol == '-' ? a - b
                       : *symbol == '*' ? a * b
                                        : a / b;
    return object_of(arg_complex(creal(z), cimag(z)));
}

static bool is_from_named_sizes(object x) {
    return x.computed || arg_is_named_size(x.arg);
}

static value *as_f64(object x) {
    return x.computed ? x.computed : ir_operand(object_arg(x), FG_F64);
}

static object operate_on_named_sizes(const char *symbol, object left, object right) {
    bool is_power = strcmp(symbol, "**") == 0;
    if (is_integer(left) && is_integer(right) && !is_power && strcmp(symbol, "/") != 0)
        return object_of(arg_int(size_operate(object_arg(left).integer, *symbol, object_arg(right).integer)));
    if (is_integer(left) && is_integer(right) && is_power && size_fixed(object_arg(right).integer) >= 0) {
        int64_t power = 1;
        for (wide_integer factors = 0; factors < right.integer; factors++)
            power = size_mul(power, left.arg.integer);
        return object_of(arg_int(power));
    }
    value *a = as_f64(left), *b = as_f64(right);
    if (*symbol == '/')
        ir_ensure(ir_ne(b, 0), FG_ERROR_DIVIDE_BY_ZERO, "division by zero");
    primitive step = is_power         ? PRIM_POW
                     : *symbol == '+' ? PRIM_ADD
                     : *symbol == '-' ? PRIM_SUB
                     : *symbol == '*' ? PRIM_MUL
                                      : PRIM_DIV;
    return (object){arg_float(NAN), .computed = ir_binary(step, ARG(a), ARG(b))};
}

static object divide_integers(const char *symbol, wide_integer a, wide_integer b) {
    REQUIRE(b, FG_ERROR_ARGUMENT, "integer division by zero");
    wide_integer rest = b == -1 ? 0 : a % b;
    rest += rest && (rest < 0) != (b < 0) ? b : 0;
    wide_integer multiple = 0;
    require_no_overflow(__builtin_sub_overflow(a, rest, &multiple) ||
                        (b == -1 && __builtin_mul_overflow(a, b, &a)));
    return integer_object(*symbol == '%' ? rest : multiple / b);
}

const object *with_computed_floats_cast(const object *arguments, int count) {
    object *cast = COPY(object, arguments, count);
    arg beside = arg_float(0);
    for (int i = count - 1; i >= 0; i--)
        beside = is_tensor(arguments[i]) ? arguments[i].arg : beside;
    for (object *x = cast; x < cast + count; x++)
        if (x->computed)
            *x = object_of(
                arg_keyword(x->arg.keyword, ARG(ir_convert(x->computed, RESULT_DTYPE(beside, 0.0)))));
    return cast;
}

static object operate_on_numbers(const char *symbol, object left, object right) {
    bool rounds_down = *symbol == '%' || strcmp(symbol, "//") == 0;
    REQUIRE(!rounds_down || (is_integer(left) && is_integer(right)), FG_ERROR_ARGUMENT,
            "%s takes two integers", symbol);
    if (is_from_named_sizes(left) || is_from_named_sizes(right))
        return operate_on_named_sizes(symbol, left, right);
    if (rounds_down)
        return divide_integers(symbol, left.integer, right.integer);
    if (left.arg.kind == ARG_COMPLEX || right.arg.kind == ARG_COMPLEX)
        return operate_on_complex_numbers(symbol, complex_of(left.arg), complex_of(right.arg));
    bool exact = is_integer(left) && is_integer(right);
    double a = left.arg.real, b = right.arg.real;
    if (strcmp(symbol, "**") == 0)
        return exact && right.integer >= 0 ? integer_object(integer_power(left.integer, right.integer))
                                           : object_of(arg_float(real_power(a, b)));
    if (*symbol == '/') {
        REQUIRE(b != 0, FG_ERROR_ARGUMENT, "division by zero; write inf or nan if that is what is meant");
        return object_of(arg_float(a / b));
    }
    if (!exact)
        return object_of(arg_float(*symbol == '+' ? a + b : *symbol == '-' ? a - b : a * b));

    wide_integer integer = 0;
    require_no_overflow(*symbol == '+'   ? __builtin_add_overflow(left.integer, right.integer, &integer)
                        : *symbol == '-' ? __builtin_sub_overflow(left.integer, right.integer, &integer)
                                         : __builtin_mul_overflow(left.integer, right.integer, &integer));
    return integer_object(integer);
}

static object applied(const char *name, arg a, arg b) {
    return object_call(name, (arg[]){a, b}, 2);
}

/* With a number on the left, these are Tensor's __radd__, __rtruediv__ and so on. */
static object operate_on_tensors(const char *symbol, arg a, arg b) {
    bool reflected = !a.tensor;
    switch (symbol[1] ? '^' : *symbol) {
    case '+': return reflected ? applied("add", b, a) : applied("add", a, b);
    case '-': return applied("sub", a, b);
    case '*': return reflected ? applied("mul", b, a) : applied("mul", a, b);
    case '/':
        return reflected ? applied("mul", object_call("reciprocal", &b, 1).arg, a) : applied("div", a, b);
    case '@': return applied("matmul", a, b);
    default: return applied("pow", a, b);
    }
}

static object concatenated(object first, object second) {
    int count = first.arg.count + second.arg.count;
    object *items = NEW(object, count);
    for (int i = 0; i < count; i++)
        items[i] = i < first.arg.count ? first.items[i] : second.items[i - first.arg.count];
    return object_list(items, count);
}

static object repeated(object list, object times) {
    wide_integer wanted = (wide_integer)max_i64(size_fixed(object_arg(times).integer), 0) * list.arg.count;
    require_few_items(wanted);
    object *items = NEW(object, wanted);
    for (int i = 0; i < wanted; i++)
        items[i] = list.items[i % list.arg.count];
    return object_list(items, (int)wanted);
}

object object_operate(const char *symbol, object left, object right) {
    bool times = strcmp(symbol, "*") == 0;
    if (arg_is_number(left.arg) && arg_is_number(right.arg) && *symbol != '@')
        return operate_on_numbers(symbol, left, right);
    if ((is_tensor(left) && (is_tensor(right) || arg_is_number(right.arg))) ||
        (arg_is_number(left.arg) && is_tensor(right) && *symbol != '%' && strcmp(symbol, "//") != 0)) {
        const object *both = with_computed_floats_cast((object[]){left, right}, 2);
        arg a = object_arg(both[0]);
        return operate_on_tensors(symbol, a, object_arg(both[1]));
    }
    if (*symbol == '+' && object_is_list(left) && object_is_list(right))
        return concatenated(left, right);
    if (times && object_is_list(left) && is_integer(right))
        return repeated(left, right);
    if (times && is_integer(left) && object_is_list(right))
        return repeated(right, left);

    fail(FG_ERROR_ARGUMENT, "cannot apply %s to %s and %s%s", symbol, object_description(left),
         object_description(right), object_advice(object_is_list(left) ? left : right));
}

object object_negate(object x) {
    if (is_tensor(x))
        return object_call("neg", &x.arg, 1);
    REQUIRE(arg_is_number(x.arg), FG_ERROR_ARGUMENT, "cannot negate %s", object_description(x));
    if (x.computed)
        return (object){x.arg, .computed = ir_neg(x.computed)};
    if (x.arg.kind == ARG_COMPLEX)
        return object_of(arg_complex(-x.arg.real, -x.arg.imaginary));
    return is_integer(x) ? operate_on_numbers("-", integer_object(0), x) : object_of(arg_float(-x.arg.real));
}
