#include "fulgurite/base.h"

const char *fg_version(void) {
    return FULGURITE_VERSION;
}
