/* Fashion-MNIST, read from its gzipped IDX files, and the loop that trains a classifier on it. */
#pragma once

#include "example.h"

#define FASHION_FOLDER "/usr/share/datasets/fashion-mnist"

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

/* Functions of a batch: images u8[size, 1, SIDE, SIDE], and labels i64[size]. */
typedef struct classifier {
    fg_module *model;
    fg_optimizer *optimizer;
    fg_function *train_step;  /* gives the loss */
    fg_function *count_right; /* gives how many of the examples it classifies rightly */
    const char *checkpoint;   /* if not NULL, saved after each epoch, and resumed from if it is there */
} classifier;

/* Trains with a learning rate that falls in a line to zero, and prints the test accuracy. Exits if the files
 * in `folder` are missing or damaged. In a job, the ranks take equal parts of each batch, and rank 0 prints.
 */
void fashion_train(classifier trained, const char *folder, int epochs, int batch_size);
