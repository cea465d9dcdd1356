/* Loads the state of libsubject from in.safetensors, calls it, and saves the state as out.safetensors. The
 * tests build this for other machines. It has the declarations that every such library's header would give.
 */
#include <stdio.h>
#include <stdlib.h>

size_t subject_workspace_bytes(int threads);
void *subject_workspace_init(void *memory, size_t bytes, int threads);
const char *subject_error(const void *workspace);
int subject_load(void *workspace, void *state, const char *path);
int subject_save(void *workspace, const void *state, const char *path);
int subject_run(void *workspace, void *state);

int main(void) {
    static _Alignas(64) char state[1 << 20];
    size_t bytes = subject_workspace_bytes(2);
    void *workspace = subject_workspace_init(malloc(bytes), bytes, 2);
    int status = subject_load(workspace, state, "in.safetensors");
    status = status ? status : subject_run(workspace, state);
    status = status ? status : subject_save(workspace, state, "out.safetensors");
    if (status)
        (void)fputs(subject_error(workspace), stderr);
    free(workspace);
    return status;
}
