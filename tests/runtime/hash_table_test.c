#include "runtime/dictionary.h"
#include "support/program.h"

enum { NAMES = 1000 };

static void check_names(void *context) {
    dictionary names = {0};
    int *items = NEW(int, NAMES);
    ck_assert_ptr_null(dictionary_get(&names, ""));
    for (int round = 0; round < 2; round++)
        for (int i = 0; i < NAMES; i++)
            dictionary_set(&names, format("%d", i), round ? &items[i] : context);

    ck_assert_int_eq(names.count, NAMES);
    for (int i = 0; i < NAMES; i++) {
        ck_assert_str_eq(names.at[i].bytes, format("%d", i));
        ck_assert_ptr_eq(dictionary_get(&names, format("%d", i)), &items[i]);
        ck_assert_ptr_null(dictionary_get(&names, format("%d ", i)));
    }
}

TEST(entries_keep_their_order_and_their_latest_item_as_the_table_grows) {
    with_test_arena(check_names, NULL);
}
