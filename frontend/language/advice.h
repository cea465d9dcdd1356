/* Refusals of Python that is not part of the language. People write what they know from PyTorch, so each
 * message shows what to write instead. All are about the lexer's next token. */
#pragma once

#include "frontend/language/lexer.h"
#include "frontend/language/object.h"
#include "runtime/dictionary.h"

/* `expected` reads like "an expression" or "':'". */
_Noreturn void refuse_token(lexer *in, const char *expected);

/* A name that is not bound: a misspelling, a keyword, or the start of `torch.sum`. */
_Noreturn void refuse_unknown_name(lexer *in, const dictionary *names);

/* A `.` or `[` after `operand`, which is written at `written`. */
_Noreturn void refuse_suffix(lexer *in, span written, object operand);

/* Take the next token, or refuse it. */
void expect(lexer *in, const char *spelling);
void expect_closing(lexer *in, const char *bracket);
const char *expect_name(lexer *in, const char *expected);
