/* From an ONNX file to its messages, by way of protobuf-c. */
#include "frontend/onnx/model.h"

#include "runtime/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* protobuf-c recurses as deep as messages nest, with no limit of its own. But it allocates at each level, so
 * its allocator can see how much of the stack is gone, and stop it. */
enum { MOST_STACK_BYTES = 96 << 10 };

typedef struct unpacking {
    uintptr_t stack_start;
    bool is_too_deep, is_out_of_memory;
} unpacking;

static void *allocate_part(void *context, size_t bytes) {
    unpacking *job = context;
    job->is_too_deep |= job->stack_start - (uintptr_t)__builtin_frame_address(0) > MOST_STACK_BYTES;
    void *part = job->is_too_deep ? NULL : memory_allocate(bytes);
    job->is_out_of_memory |= !part && !job->is_too_deep;
    return part;
}

static void free_part(void *context, void *part) {
    memory_free(part);
}

void onnx_free(onnx_model *model) {
    if (model->message)
        onnx__model_proto__free_unpacked(model->message, &(ProtobufCAllocator){.free = free_part});
}

static ProtobufCBinaryData map_file(const onnx_model *model) {
    struct stat facts;
    REQUIRE_OF_FILE(model, stat(model->path, &facts) == 0, "cannot read: %m");
    REQUIRE_OF_FILE(model, S_ISREG(facts.st_mode) && facts.st_size > 0, "it is %s",
                    S_ISREG(facts.st_mode) ? "empty" : "not a file");
    REQUIRE_OF_FILE(model, facts.st_size <= INT32_MAX,
                    "it has %jd bytes, and an ONNX file has less than 2 GiB", (intmax_t)facts.st_size);
    int descriptor = open(model->path, O_RDONLY | O_CLOEXEC);
    REQUIRE_OF_FILE(model, descriptor >= 0, "cannot read: %m");
    void *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    REQUIRE_OF_FILE(model, bytes != MAP_FAILED, "cannot read: %m");
    return (ProtobufCBinaryData){(size_t)facts.st_size, bytes};
}

void onnx_read(onnx_model *model) {
    static const char pointer[] = "version https://git-lfs";
    ProtobufCBinaryData file = map_file(model);
    bool is_pointer = file.len >= strlen(pointer) && memcmp(file.data, pointer, strlen(pointer)) == 0;
    unpacking job = {(uintptr_t)__builtin_frame_address(0)};
    model->message =
        onnx__model_proto__unpack(&(ProtobufCAllocator){allocate_part, free_part, &job}, file.len, file.data);
    munmap(file.data, file.len);

    propagate(job.is_out_of_memory ? FG_ERROR_MEMORY : FG_OK);
    REQUIRE_OF_FILE(model, model->message && model->message->graph, "%s",
                    is_pointer
                        ? "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
                    : job.is_too_deep ? "its parts are nested too deeply"
                                      : "it is not an ONNX model, or it is damaged");
}
