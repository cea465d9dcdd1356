/* Whether the nests of a trial agree with their group on how its buffers are cut. See periods.h. */
#pragma once

#include "passes/kernels/fuse/group.h"

/* Sets the axes of the trial's members. A nest gets none along which its tiles would race with the others'. A
 * new group has the `offered` ones. */
void find_member_axes(trial *t, const axis_list *offered);

/* Adds what `m` touches to the trial's uses. */
void note_uses(trial *t, const member *m);

/* Whether the uses so far include the data that `a` touches. */
bool was_touched(const trial *t, const nest *n, const access *a);
