#include "trace/print.h"

#include "trace/naming.h"
#include "trace/schema.h"
#include "trace/spelling.h"

#include <inttypes.h>
#include <string.h>

enum { INDENT_COLUMNS = 4 };

/* Recurses as deep as lists and functions nest, which is bounded where they are made.
 */

typedef struct printer {
    listing *out;
    const trace *source;
    print_hooks hooks;
    naming names;
    bool *used;   /* by id */
    int indent;   /* of the function's body */
    bool no_grad; /* a `with no_grad():` is open */
} printer;

static void list_function(listing *out, const trace *source, const char *name, print_hooks hooks, int indent);

static void add_line(printer *p, listing_line line) {
    line.indent += p->indent + p->no_grad;
    line.nested = p->indent > 1;
    line.code = line.code ? line.code : "";
    line.comment = line.comment ? line.comment : "";
    PUSH(p->out->lines, line);
}

static void set_no_grad(printer *p, bool no_grad) {
    if (no_grad && !p->no_grad)
        add_line(p, (listing_line){.code = "with no_grad():"});
    p->no_grad = no_grad;
}

static void introduce(printer *p, const node *n) {
    const char *lines = p->hooks.introduce ? p->hooks.introduce(p->hooks.context, n) : NULL;
    while (lines && *lines) {
        const char *end = strchrnul(lines, '\n');
        add_line(p, (listing_line){.comment = format("%.*s", (int)(end - lines), lines)});
        lines = end + (*end != 0);
    }
}

/* Arguments. */

static const char *name_of(const printer *p, const value *x) {
    return p->names.of_value[x->id];
}

/* A nested function is defined just before the line that passes it. */
static const char *define_function(printer *p, const trace *body) {
    const char *name = fresh_name(&p->names, body->name ? body->name : "body");
    list_function(p->out, body, name, (print_hooks){0}, p->indent + p->no_grad);
    return name;
}

static void append_arg(printer *p, text *out, arg given) {
    switch (given.kind) {
    case ARG_NONE: append(out, "None"); break;
    case ARG_BOOL: append(out, given.integer ? "True" : "False"); break;
    case ARG_INT: append(out, "%s", size_text(given.integer)); break;
    case ARG_FLOAT: append(out, "%s", real_text(given.real)); break;
    case ARG_COMPLEX:
        append(out, "complex(%s, %s)", real_text(given.real), real_text(given.imaginary));
        break;
    case ARG_DTYPE: append(out, "%s", dtype_name((fg_dtype)given.integer)); break;
    case ARG_STRING: append(out, "%s", string_text(given.string)); break;
    case ARG_TENSOR: append(out, "%s", name_of(p, given.tensor)); break;
    case ARG_TRACE: append(out, "%s", define_function(p, given.body)); break;
    case ARG_TENSORS:
    case ARG_INTS:
    case ARG_LIST:
        append(out, "[");
        for (int i = 0; i < given.count; i++) {
            append(out, "%s", i ? ", " : "");
            append_arg(p, out, arg_item(given, i));
        }
        append(out, "]");
    }
}

/* Defaults are left out. Any other option gets its keyword, unless it is a tensor in its turn. */
static void append_call(printer *p, text *out, const node *n) {
    schema parameters = op_schema(n->op);
    bool positional = true;
    const char *separator = "";
    append(out, "%s(", n->op->name);
    for (int i = 0; i < parameters.count; i++) {
        const schema_parameter *formal = &parameters.at[i];
        bool omitted = formal->has_default && arg_equal(n->args[i], formal->default_value);
        positional &= !omitted && !formal->keyword_only && (!formal->has_default || n->args[i].tensor);
        if (omitted)
            continue;
        append(out, "%s%s%s", separator, positional ? "" : formal->name, positional ? "" : "=");
        append_arg(p, out, n->args[i]);
        separator = ", ";
    }
    append(out, ")");
}

/* Nodes. */

static void append_targets(const printer *p, text *out, values results) {
    bool wanted = false;
    EACH (x, results)
        wanted |= p->used[(*x)->id] || (*x)->name;
    for (int i = 0; wanted && i < results.count; i++)
        append(out, "%s%s", i ? ", " : "", name_of(p, results.at[i]));
    if (wanted)
        append(out, "%s = ", results.count == 1 && !results.bare ? "," : "");
}

const char *location_text(fg_location where) {
    const char *slash = strrchr(where.file, '/');
    char *text = format("%s:%d", slash ? slash + 1 : where.file, where.line);
    for (char *c = text; *c;) { // it goes in a comment, which must stay one line of UTF-8
        uint32_t code = 0;
        size_t bytes = utf8_decode(c, &code);
        if (!bytes || code < ' ')
            *c = '?';
        c += bytes ? bytes : 1;
    }
    return text;
}

static const char *description(const printer *p, const value *x) {
    return p->hooks.describe ? p->hooks.describe(p->hooks.context, x) : NULL;
}

/* "f32[2] requires_grad, i64[2]; backward of model.c:12 linear" */
static const char *node_comment(const printer *p, const node *n) {
    text out = {0};
    EACH (x, n->results) {
        const char *words = description(p, *x);
        append(&out, "%s%s%s%s", out.count ? ", " : "", value_type_text(*x), words ? " " : "",
               words ? words : "");
    }
    bool located = n->origin.location.file;
    if (located || n->backward)
        append(&out, "%s%s%s%s", out.count ? "; " : "", n->backward ? "backward" : "",
               located && n->backward ? " of " : "", located ? location_text(n->origin.location) : "");
    if (located && n->origin.op && strcmp(n->origin.op, n->op->name) != 0)
        append(&out, " %s", n->origin.op);
    return out.at;
}

static bool is_folded(print_hooks hooks, const node *n, element *number) {
    return hooks.folds_constants && n->results.count == 1 && constant_of(n->results.at[0], number);
}

static void append_full(printer *p, text *out, const value *x, element number) {
    append(out, "full(%s, ", shape_text(x->shape));
    append_arg(p, out, arg_number(number, x->dtype));
    append(out, ", dtype=%s)", dtype_name(x->dtype));
}

static void list_node(printer *p, const node *n) {
    element number;
    bool folded = is_folded(p->hooks, n, &number);
    if (folded && !p->used[n->results.at[0]->id])
        return;
    p->no_grad &= n->no_grad;
    introduce(p, n);
    set_no_grad(p, n->no_grad);
    text code = {0};
    append_targets(p, &code, n->results);
    if (folded)
        append_full(p, &code, n->results.at[0], number);
    else if (node_primitive(n) == PRIM_MEASURE)
        append(&code, "%s = measure(%s, %s)", size_text(n->args[2].integer), name_of(p, n->operands.at[0]),
               size_text(n->args[1].integer));

    else
        append_call(p, &code, n);
    add_line(p, (listing_line){.code = code.at, .comment = node_comment(p, n), .node = n, .folded = folded});
}

/* The start of a function. */

static const char *annotation(const printer *p, const parameter *input) {
    text out = {0};
    append(&out, "%s%s%s", value_type_text(input->value), input->requires_grad ? " requires_grad" : "",
           input->is_leaf ? "" : " non_leaf");
    if (!shape_equal(input->strides, dense_strides(input->value->shape)))
        append(&out, " strides=%s", shape_text(input->strides));
    if (input->scheme)
        append(&out, " quantized=%s", input->scheme->name);
    if (input->same_as >= 0)
        append(&out, " alias=%s", name_of(p, p->source->parameters.at[input->same_as].value));
    return out.at;
}

static const char *parameter_comment(const printer *p, const parameter *input) {
    const char *words = input->requires_grad ? NULL : description(p, input->value);
    if (!input->storage)
        return words;
    return format("%s%sat element %" PRId64 " of shared storage %d", words ? words : "", words ? "; " : "",
                  input->offset, input->storage);
}

static void list_header(printer *p, const char *name) {
    bool any = p->source->parameters.count;
    add_line(p, (listing_line){.indent = -1, .code = format("def %s(%s", name, any ? "" : "):")});
    EACH (input, p->source->parameters)
        add_line(p,
                 (listing_line){.code = format("%s: \"%s\",", name_of(p, input->value), annotation(p, input)),
                                .comment = parameter_comment(p, input),
                                .parameter = input->value});
    if (any)
        add_line(p, (listing_line){.indent = -1, .code = "):"});
}

/* The end of a function. A parameter's `final` becomes a write. In the trace, a view of that parameter is a
 * value like any other; in the text it would see the write, so whatever is still needed is cloned first. */

static bool *find_overwritten(const trace *source) {
    bool *overwritten = NEW(bool, source->value_count);
    EACH (input, source->parameters)
        overwritten[input->value->id] =
            input->final || (input->same_as >= 0 && source->parameters.at[input->same_as].final);

    EACH (entry, source->nodes) {
        const node *n = *entry;
        bool may_alias = primitive_is_view(n->op->primitive) || n->op->primitive == PRIM_GRAFT ||
                         n->op->flags & OP_SEE_THROUGH;
        if (may_alias && n->operands.count && overwritten[n->operands.at[0]->id])
            EACH (x, n->results)
                overwritten[(*x)->id] = true;
    }
    return overwritten;
}

static const char *name_to_keep(printer *p, const value *x, const bool *overwritten) {
    if (!overwritten[x->id])
        return name_of(p, x);
    const char *copy = fresh_name(&p->names, format("old_%s", name_of(p, x)));
    add_line(p, (listing_line){.code = format("%s = clone(%s)", copy, name_of(p, x))});
    return copy;
}

static void list_ending(printer *p) {
    const bool *overwritten = find_overwritten(p->source);
    set_no_grad(p, false);
    text returned = {0};
    append(&returned, "return");
    EACH (output, p->source->results)
        append(&returned, "%s%s", output == p->source->results.at ? " " : ", ",
               name_to_keep(p, output->value, overwritten));

    VECTOR(listing_line) writes = {0};
    EACH (input, p->source->parameters)
        if (input->final)
            PUSH(writes, (listing_line){.code = format("copy_(%s, %s)", name_of(p, input->value),
                                                       name_to_keep(p, input->final, overwritten))});
    set_no_grad(p, writes.count);
    EACH (write, writes)
        add_line(p, *write);
    set_no_grad(p, false);
    introduce(p, NULL);
    add_line(p, (listing_line){.code = returned.at});
}

static bool *find_used(const trace *source, print_hooks hooks) {
    bool *used = NEW(bool, source->value_count);
    element number;
    EACH (n, source->nodes)
        if (!is_folded(hooks, *n, &number))
            EACH (x, (*n)->operands)
                used[(*x)->id] = true;
    EACH (output, source->results)
        used[output->value->id] = true;
    EACH (input, source->parameters)
        if (input->final)
            used[input->final->id] = true;
    return used;
}

static void list_function(listing *out, const trace *source, const char *name, print_hooks hooks,
                          int indent) {
    bool *used = find_used(source, hooks);
    printer p = {out, source, hooks, name_values(source, used), used, .indent = indent + 1};
    if (indent == 0)
        out->names = p.names.of_value;
    list_header(&p, name);
    EACH (n, source->nodes)
        list_node(&p, *n);
    list_ending(&p);
}

listing list_trace(const trace *source, const print_hooks *hooks) {
    listing out = {0};
    const char *name = fresh_name(&(naming){0}, source->name ? source->name : "main");
    list_function(&out, source, name, hooks ? *hooks : (print_hooks){0}, 0);
    return out;
}

const char *listing_line_text(const listing_line *line, int comment_column) {
    const char *code = format("%*s%s", line->indent * INDENT_COLUMNS, "", line->code);
    if (!*line->code)
        return format("%s#%s%s", code, *line->comment ? " " : "", line->comment);
    return *line->comment ? format("%-*s  # %s", (int)max_i64(comment_column - 2, 0), code, line->comment)
                          : code;
}

const char *listing_text(const listing *printed) {
    text out = {0};
    EACH (line, printed->lines)
        append(&out, "%s\n", listing_line_text(line, COMMENT_COLUMN));
    return out.at;
}

const char *print_trace(const trace *source, const print_hooks *hooks) {
    listing printed = list_trace(source, hooks);
    return listing_text(&printed);
}
