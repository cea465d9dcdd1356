/* Safetensors files: tensors by name, and strings by key. An fg_safetensors is a file's contents in memory.
 */
#ifndef FULGURITE_SAFETENSORS_H
#define FULGURITE_SAFETENSORS_H

#include "fulgurite/tensor.h"

typedef struct fg_safetensors fg_safetensors;

/* The caller frees what these return. They give NULL on failure, with fg_last_error set.
 *
 * `path` is a file, the index of a sharded model (NAME.index.json), or a folder that has model.safetensors or
 * its index. The shards load as one file. */
FG_API fg_safetensors *fg_safetensors_new(void);
FG_API fg_safetensors *fg_safetensors_load(const char *path);
FG_API void fg_safetensors_free(fg_safetensors *file); /* accepts NULL */

/* Replaces `path` whole and durably. If it fails or is killed, a file that was there is unchanged. */
FG_API fg_status fg_safetensors_save(const fg_safetensors *file, const char *path);

/* Tensors, in the order in which they were added. What these return is borrowed from `file`. */
FG_API int fg_safetensors_count(const fg_safetensors *file);
FG_API const char *fg_safetensors_name(const fg_safetensors *file, int index);

/* NULL, with fg_last_error set, if there is no such tensor or its dtype is not one of the nine. */
FG_API fg_tensor *fg_safetensors_get(const fg_safetensors *file, const char *name);

/* A new tensor with the same numbers in `dtype`, for the caller to release. This also reads the dtypes that
 * no tensor can hold, such as U16, U32 and F8_E4M3. Floats are not cast to integers, nor integers to floats.
 */
FG_API fg_tensor *fg_safetensors_get_as(const fg_safetensors *file, const char *name, fg_dtype dtype);

/* Adds or replaces a tensor. It is retained and not copied: a save writes what it holds then. */
FG_API fg_status fg_safetensors_set(fg_safetensors *file, const char *name, fg_tensor *tensor);

/* NULL if there is no such key. */
FG_API const char *fg_safetensors_get_metadata(const fg_safetensors *file, const char *key);
FG_API fg_status fg_safetensors_set_metadata(fg_safetensors *file, const char *key, const char *text);

#endif
