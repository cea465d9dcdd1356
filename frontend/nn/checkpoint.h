/* Checkpoints. A module's tensors have the names of PyTorch's state_dict, and an optimizer's are under
 * "optimizer.", so a reader that wants only weights can pass over them. The state that a compiled library
 * saves can be loaded too. */
#pragma once

#include "frontend/nn/optimizer.h"
#include "runtime/files/safetensors.h"

/* A file that is being loaded. */
typedef struct checkpoint_file {
    fg_safetensors *contents;
    dictionary wanted; /* the keys of the module's tensors */
    dictionary used;   /* those that have been read */
} checkpoint_file;

/* The tensor with that key, in `dtype` and quantized in `how` or not at all; or NULL if the file has none.
 * The file owns it. It unwinds if the tensor cannot be made to fit. */
fg_tensor *checkpoint_tensor(checkpoint_file *file, const char *key, fg_dtype dtype, const shape *sizes,
                             const scheme *how);

/* Puts a new tensor, or NULL for a failure to make one, in a file that becomes its only owner. It unwinds. */
fg_tensor *hand_to_file(fg_safetensors *file, const char *key, fg_tensor *made);
