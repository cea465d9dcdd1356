#include "frontend/language/source.h"

#include "runtime/shape.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 16 << 10, QUOTED_BEFORE = 70, QUOTED_BYTES = 140, SUMMARY_BYTES = 60 };

/* Reading goes to the end rather than by the file's size, so that pipes work too. */
typedef struct reading {
    const char *path;
    int descriptor;
    text bytes;
} reading;

static void read_to_end(void *context) {
    reading *file = context;
    text *bytes = &file->bytes;
    while (bytes->count <= MAX_PROGRAM_BYTES) {
        if (bytes->count == bytes->capacity) {
            bytes->capacity = 2 * bytes->count + FIRST_READ_BYTES;
            char *grown = NEW(char, bytes->capacity);
            bytes->at = bytes->count ? memcpy(grown, bytes->at, bytes->count) : grown;
        }
        ssize_t got = read(file->descriptor, bytes->at + bytes->count, bytes->capacity - bytes->count);
        if (got == 0)
            return;
        REQUIRE(got > 0 || errno == EINTR, FG_ERROR_FILE, "%s: cannot read it: %m", file->path);
        bytes->count += (size_t)max_i64(got, 0);
    }
}

source source_read(const char *path) {
    reading file = {.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
    REQUIRE(file.descriptor >= 0, FG_ERROR_FILE, "%s: cannot open it: %m", path);
    fg_status status = protect(arena_current(), read_to_end, &file);
    close(file.descriptor);
    propagate(status);
    return source_of(path, file.bytes.at, file.bytes.count);
}

static bool starts_with(const char *bytes, size_t count, const char *mark) {
    return count >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

source source_of(const char *file, const char *bytes, size_t count) {
    REQUIRE(count <= MAX_PROGRAM_BYTES, FG_ERROR_LIMIT, "%s: a program may have at most %d MiB", file,
            MAX_PROGRAM_BYTES >> 20);
    REQUIRE(!starts_with(bytes, count, "\xff\xfe") && !starts_with(bytes, count, "\xfe\xff"), FG_ERROR_SYNTAX,
            "%s:1: the file is in UTF-16; save it as UTF-8", file);

    char *clean = NEW(char, count + 2), *end = clean;
    int line = 1;
    for (size_t i = starts_with(bytes, count, "\xef\xbb\xbf") ? 3 : 0; i < count; i++) {
        REQUIRE(bytes[i], FG_ERROR_SYNTAX,
                "%s:%d: the file has a NUL byte, so it is not the text of a program", file, line);
        if (starts_with(bytes + i, count - i, "\r\n"))
            continue;
        *end = bytes[i] == '\r' ? '\n' : bytes[i];
        line += *end++ == '\n';
    }
    if (end == clean || end[-1] != '\n')
        *end = '\n';
    return (source){format("%s", file), clean};
}

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

static const char *character_start(const char *at, const char *limit) {
    while (at > limit && continues_character(*at))
        at--;
    return at;
}

/* Control characters would move the caret, or speak to the terminal. */
static char printable(char byte) {
    return (unsigned char)byte < ' ' || byte == 0x7f ? ' ' : byte;
}

const char *source_quote(const source *program, span at) {
    const char *line = at.start, *line_end = strchrnul(at.start, '\n');
    while (line > program->text && line[-1] != '\n')
        line--;
    const char *from =
        at.start - line > QUOTED_BEFORE ? character_start(at.start - QUOTED_BEFORE, line) : line;
    const char *to =
        line_end - from > QUOTED_BYTES ? character_start(from + QUOTED_BYTES, at.start) : line_end;

    text quoted = {0}, marks = {0};
    append(&quoted, "%5d | %s", at.line, from > line ? "..." : "");
    append(&marks, "%*s | %s", (int)strlen(format("%5d", at.line)), "", from > line ? "   " : "");
    for (const char *c = from; c < to; c++) {
        append(&quoted, "%c", printable(*c));
        if (c != at.start && c < at.end && !continues_character(*c))
            append(&marks, "%c", c < at.start ? ' ' : '~');
        else if (c == at.start)
            append(&marks, "^");
    }
    return format("%s%s\n%s%s", quoted.at, to < line_end ? "..." : "", marks.at, at.start == to ? "^" : "");
}

/* The name in `call`, if the line has that call just once; else the line. */
static span only_call(span line, const char *call) {
    const char *found = NULL;
    size_t length = strlen(call);
    for (const char *c = line.start; c + length <= line.end; c++) {
        if (memcmp(c, call, length) != 0 || (c > line.start && !strchr(" \t=([,+-*/@;:", c[-1])))
            continue;
        if (found)
            return line;
        found = c;
    }
    return found ? (span){found, found + length - 1, line.line} : line;
}

/* `start` is NULL past the end. */
static span find_line(const source *program, int line) {
    const char *start = program->text;
    for (int i = 1; i < line && *start; i++)
        start = strchr(start, '\n') + 1;
    return *start && line > 0 ? (span){start + strspn(start, " \t"), strchr(start, '\n'), line} : (span){0};
}

const char *cited_file(const char *message) {
    for (const char *colon = strchr(message, ':'); colon; colon = strchr(colon + 1, ':')) {
        size_t digits = strspn(colon + 1, "0123456789");
        if (digits && strncmp(colon + 1 + digits, ": ", 2) == 0)
            return format("%.*s", (int)(colon - message), message);
    }
    return NULL;
}

const char *with_quotation(const char *message, const source *program) {
    const char *prefix = format("%s:", program->file);
    if (strncmp(message, prefix, strlen(prefix)) != 0 || strchr(message, '\n'))
        return message;
    char *op = NULL;
    span line = find_line(program, (int)strtol(message + strlen(prefix), &op, 10));
    if (!line.start)
        return message;
    op += strspn(op, ": ");
    const char *call = format("%.*s(", (int)strcspn(op, ":"), op), *call_in_c = format("fg_%s", call);
    bool in_c = memmem(line.start, (size_t)(line.end - line.start), call_in_c, strlen(call_in_c));
    return format("%s\n%s", message, source_quote(program, only_call(line, in_c ? call_in_c : call)));
}

const char *span_text(span at) {
    return format("%.*s", (int)(at.end - at.start), at.start);
}

const char *span_summary(span at) {
    bool cut = at.end - at.start > SUMMARY_BYTES;
    const char *end = cut ? character_start(at.start + SUMMARY_BYTES, at.start) : at.end;
    text out = {0};
    for (const char *c = at.start; c < end; c++)
        if (printable(*c) != ' ' || (c > at.start && printable(c[-1]) != ' '))
            append(&out, "%c", printable(*c));
    append(&out, "%s", cut ? "..." : "");
    return out.at;
}
