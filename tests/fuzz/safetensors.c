/* Any bytes are either refused with a message that names the file, or open as tensors that can be read to
 * their last element. */
#include "fulgurite/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PATH_BYTES = 64, TEXT_BYTES = 256 };

static void read_tensors(const fg_safetensors *file) {
    for (int i = 0; i < fg_safetensors_count(file); i++) {
        char text[TEXT_BYTES];
        const fg_tensor *tensor = fg_safetensors_get(file, fg_safetensors_name(file, i));
        if (tensor)
            fg_tensor_format(tensor, text, sizeof text);
    }
}

static void open_file(const uint64_t *length, const uint8_t *bytes, size_t count) {
    char path[PATH_BYTES];
    int descriptor = memfd_create("input", 0);
    if (write(descriptor, length, length ? sizeof *length : 0) < 0 || write(descriptor, bytes, count) < 0)
        abort();
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);

    fg_safetensors *file = fg_safetensors_load(path);
    if (file)
        read_tensors(file);
    else if (strncmp(fg_last_error(), path, strlen(path)) != 0)
        abort();
    fg_safetensors_free(file);
    close(descriptor);
}

/* Few mutations keep the header's length right. So the bytes are also tried as a header, which ends with its
 * line, and then the data. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    open_file(NULL, bytes, count);
    const uint8_t *newline = memchr(bytes, '\n', count);
    if (newline)
        open_file(&(uint64_t){(uint64_t)(newline - bytes + 1)}, bytes, count);
    return 0;
}
