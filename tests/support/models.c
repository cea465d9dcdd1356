#include "support/models.h"

#include "support/shell.h"
#include "support/test.h"

#include <stdio.h>

void write_model(const char *path, const char *graph, const char *rest) {
    FILE *file = fopen("model.txt", "w");
    ck_assert(file && fprintf(file, "ir_version: 8 opset_import{version: 17} graph{%s} %s", graph, rest) > 0);
    ck_assert_int_eq(fclose(file), 0);
    outcome done = shell(FULGURITE_ENCODE_ONNX " <model.txt >'%s'", path);
    ck_assert_msg(done.status == 0, "%s", done.errors);
}
