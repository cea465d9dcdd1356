/* From a tensor as a file has it to one that fits a model. */
#include "frontend/nn/checkpoint.h"

fg_tensor *hand_to_file(fg_safetensors *file, const char *key, fg_tensor *made) {
    fg_status status = made ? fg_safetensors_set(file, key, made) : last_status();
    fg_tensor_release(made);
    propagate(status);
    return made;
}

static fg_tensor *cast_in_file(checkpoint_file *file, const char *key, fg_dtype dtype) {
    return hand_to_file(file->contents, key, fg_safetensors_get_as(file->contents, key, dtype));
}

/* Scales. A weight that is published in 8 bits or fewer is only codes: its values are those times a tensor
 * that stands beside it. That has one scale in all, one for each row, or one for each block of rows and
 * columns. */

static const char *key_of_scales(const checkpoint_file *file, const entry *codes) {
    static const char *const suffixes[] = {"_scale",
                                           "_scale_inv"}; // whatever its name, the second multiplies too
    bool is_narrow = codes->foreign && *json_string_value(json_object_get(codes->foreign, "dtype")) == 'F';
    for (int i = 0; is_narrow && i < LENGTH(suffixes); i++)
        if (safetensors_find(file->contents, format("%s%s", codes->name, suffixes[i])))
            return format("%s%s", codes->name, suffixes[i]);
    return NULL;
}

/* How many of `size` elements share each of `count` scales; 0 if there is no telling. The file does not say.
 * Blocks are of 128 by convention, with a shorter one at the end. Others are either all alike, or of another
 * power of two. Two scales for 48 elements might be for 24 each, or for 32 and 16. */
static int64_t block_length(int64_t size, int64_t count) {
    enum { USUAL_BLOCK = 128 };
    if (count <= 1 || ceil_div(size, USUAL_BLOCK) == count)
        return count > 1 ? USUAL_BLOCK : count * size;
    int64_t power = 1, even = size % count ? 0 : size / count;
    while (ceil_div(size, power) > count)
        power *= 2;
    if (ceil_div(size, power) < count)
        return even;
    return !even || even == power ? power : 0;
}

static void apply_scales(fg_tensor *codes, const fg_tensor *scales, const char *key) {
    int64_t count = fg_tensor_count(codes), scale_count = fg_tensor_count(scales);
    if (!count)
        return;
    int64_t rows = codes->shape.rank ? codes->shape.at[0] : 1, columns = count / rows;
    int64_t down = scale_count > 1 ? scales->shape.at[0] : 1, across = scale_count / down;
    int64_t height = block_length(rows, down), width = block_length(columns, across);
    REQUIRE(height && width && (scales->shape.rank > 1 || down == 1 || down == rows), FG_ERROR_SHAPE,
            "'%s' is %s, which does not tell the sizes of the blocks of a %s", key, TYPE_OF(scales),
            TYPE_OF(codes));
    for (int64_t i = 0; i < count; i++)
        ((float *)codes->data)[i] *=
            ((const float *)scales->data)[i / columns / height * across + i % columns / width];
}

static fg_tensor *decode(checkpoint_file *file, const char *key, const char *scales_key) {
    // NVFP4 has a second scale, and taking the first alone would be silently wrong.
    REQUIRE(!safetensors_find(file->contents, format("%s_2", scales_key)), FG_ERROR_UNSUPPORTED,
            "'%s' has two levels of scales, which loading does not apply", key);
    dictionary_set(&file->used, scales_key, file);
    fg_tensor *codes = cast_in_file(file, key, FG_F32);
    apply_scales(codes, cast_in_file(file, scales_key, FG_F32), scales_key);
    return codes;
}

fg_tensor *checkpoint_tensor(checkpoint_file *file, const char *key, fg_dtype dtype, const shape *sizes,
                             const scheme *how) {
    const entry *stored = safetensors_find(file->contents, key);
    if (!stored)
        return NULL;
    dictionary_set(&file->used, key, file);
    const char *scales_key = key_of_scales(file, stored);
    if (scales_key && dictionary_get(&file->wanted, scales_key)) // the model applies them itself
        scales_key = NULL;
    fg_tensor *found = scales_key        ? decode(file, key, scales_key)
                       : stored->foreign ? cast_in_file(file, key, dtype)
                                         : stored->tensor;
    REQUIRE(shape_equal(found->shape, *sizes), FG_ERROR_SHAPE, "'%s' is %s in the file, but must be %s", key,
            TYPE_OF(found), describe_type(dtype, sizes).at);
    if (found->dtype == dtype && found->scheme == how)
        return found;
    if (found->dtype != dtype || found->scheme)
        found = cast_in_file(file, key, dtype);
    return how ? hand_to_file(file->contents, key, fg_tensor_quantize(found, how->name)) : found;
}
