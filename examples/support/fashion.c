#include "fashion.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { IDX_OF_BYTES = 0x800, MOST_EXAMPLES = 1 << 21, TEST_BATCH = 250 };

typedef struct fashion {
    int count;
    unsigned char *images, *labels;
    int *order;
    unsigned short shuffler[3];
    fg_tensor *batch[2];
} fashion;

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        die("out of memory");
    return memory;
}

/* An IDX file is big-endian words, for its type and rank and then its sizes, and then its elements. */
static unsigned char *read_idx(const char *folder, const char *part, bool images, int *count) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s-%s-ubyte.gz", folder, part,
                   images ? "images-idx3" : "labels-idx1");
    gzFile file = gzopen(path, "rb");
    if (!file)
        die("%s: %m\nInstall Debian's dataset-fashion-mnist, or give its folder with --data.", path);

    uint32_t header[4] = {0}, rank = images ? 3 : 1;
    bool valid = gzfread(header, sizeof *header, rank + 1, file) == rank + 1 &&
                 ntohl(header[0]) == IDX_OF_BYTES + rank && header[1] && ntohl(header[1]) <= MOST_EXAMPLES &&
                 (!images || (ntohl(header[2]) == SIDE && ntohl(header[3]) == SIDE));
    if (!valid)
        die("%s: not a file of Fashion-MNIST %s", path, images ? "images" : "labels");
    *count = (int)ntohl(header[1]);

    size_t bytes = (size_t)*count * (images ? PIXELS : 1);
    unsigned char *elements = allocate(bytes);
    if (gzfread(elements, 1, bytes, file) != bytes || gzclose(file) != Z_OK)
        die("%s: the file is truncated or damaged", path);
    return elements;
}

static fashion fashion_load(const char *folder, const char *part) {
    fashion data = {0};
    int label_count = 0;
    data.images = read_idx(folder, part, true, &data.count);
    data.labels = read_idx(folder, part, false, &label_count);
    if (label_count != data.count)
        die("%s: '%s' has %d images, but %d labels", folder, part, data.count, label_count);
    data.order = allocate((size_t)data.count * sizeof *data.order);
    for (int i = 0; i < data.count; i++)
        data.order[i] = i;
    return data;
}

static void release_batch(fashion *data) {
    fg_tensor_release(data->batch[0]);
    fg_tensor_release(data->batch[1]);
}

static void fashion_free(fashion *data) {
    release_batch(data);
    free(data->images);
    free(data->labels);
    free(data->order);
}

static void fashion_shuffle(fashion *data) {
    for (int i = data->count - 1; i > 0; i--) {
        int other = (int)(nrand48(data->shuffler) % (i + 1)), moved = data->order[i];
        data->order[i] = data->order[other];
        data->order[other] = moved;
    }
}

/* The images and labels of up to `size` examples from number `first`. They last until the next batch. */
static fg_tensor *const *fashion_batch(fashion *data, int first, int size) {
    size = size < data->count - first ? size : data->count - first;
    if (fg_tensor_count(data->batch[1]) != size) {
        release_batch(data);
        data->batch[0] = checked(fg_tensor_new(FG_U8, FG_SHAPE(size, 1, SIDE, SIDE), NULL));
        data->batch[1] = checked(fg_tensor_new(FG_I64, FG_SHAPE(size), NULL));
    }
    unsigned char *images = fg_tensor_data(data->batch[0]);
    int64_t *labels = fg_tensor_data(data->batch[1]);
    for (size_t i = 0; i < (size_t)size; i++) {
        size_t example = (size_t)data->order[first + i];
        memcpy(images + i * PIXELS, data->images + example * PIXELS, PIXELS);
        labels[i] = data->labels[example];
    }
    return data->batch;
}

static double fashion_accuracy(fashion *data, fg_function *count_right) {
    double right = 0;
    bool grad_enabled = fg_set_grad_enabled(false);
    for (int first = 0; first < data->count; first += TEST_BATCH)
        right += call_for_number(count_right, fashion_batch(data, first, TEST_BATCH), 2);
    fg_set_grad_enabled(grad_enabled);
    return right / data->count;
}

/* Gives the number of epochs that are done. */
static int resume(classifier trained) {
    int64_t epochs = 0;
    if (trained.checkpoint && access(trained.checkpoint, F_OK) == 0)
        check(fg_checkpoint_load(trained.checkpoint, trained.model, trained.optimizer, &epochs));
    if (epochs && fg_rank() == 0)
        printf("resuming after epoch %d\n", (int)epochs);
    return (int)epochs;
}

void fashion_train(classifier trained, const char *folder, int epochs, int batch_size) {
    fashion train = fashion_load(folder, "train"), test = fashion_load(folder, "t10k");
    batch_size = batch_size < train.count ? batch_size : train.count;
    int part = batch_size / fg_rank_count();
    if (!part)
        die("a batch of %d is too small for %d ranks", batch_size, fg_rank_count());
    batch_size = part * fg_rank_count();
    int batches = train.count / batch_size; // a smaller last one is left out
    double peak_rate = fg_optimizer_get(trained.optimizer, 0, FG_LEARNING_RATE);
    bool leads = fg_rank() == 0;
    if (leads)
        printf("training on %d images, with %d threads\n", train.count, fg_threads());

    for (int epoch = 0, done = resume(trained); epoch < epochs; epoch++) {
        fashion_shuffle(&train); // alike on all ranks, and in a run that resumes
        if (epoch < done)
            continue;
        double loss = 0;
        for (int i = 0; i < batches; i++) {
            double rate = peak_rate * (1 - (epoch + (double)i / batches) / epochs);
            check(fg_optimizer_set(trained.optimizer, FG_ALL_GROUPS, FG_LEARNING_RATE, rate));
            fg_tensor *const *batch = fashion_batch(&train, i * batch_size + fg_rank() * part, part);
            loss += call_for_number(trained.train_step, batch, 2);
        }
        if (leads && trained.checkpoint)
            check(fg_checkpoint_save(trained.checkpoint, trained.model, trained.optimizer, epoch + 1));
        if (leads)
            printf("epoch %d/%d  loss %.4f  %.1f s\n", epoch + 1, epochs, loss / batches, seconds());
    }

    check(fg_module_train(trained.model, false));
    if (leads)
        printf("test accuracy %.4f\n", fashion_accuracy(&test, trained.count_right));
    fashion_free(&train);
    fashion_free(&test);
}
