#include "frontend/transforms/holdings.h"

holding *hold(holdings *held) {
    holding *room = NEW(holding, 1);
    room->older = held->newest;
    return held->newest = room;
}

fg_tensor **hold_tensors(holdings *held, int count) {
    holding *room = hold(held);
    room->tensors = NEW(fg_tensor *, count);
    room->count = count;
    return room->tensors;
}

void holdings_release(holdings *held, holdings kept) {
    for (; held->newest != kept.newest; held->newest = held->newest->older) {
        holding *room = held->newest;
        for (int i = 0; i < room->count; i++)
            fg_tensor_release(room->tensors[i]);
        if (room->function)
            fg_function_free(room->function);
        if (room->binding.specialization)
            binding_end(&room->binding);
    }
}
