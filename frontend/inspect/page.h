/* One HTML page with all the stages side by side, the kernel graph and the memory plan. It needs no other
 * file.
 *
 * Everything is written here as markup, so the page reads and searches without its script, page.js, which
 * only follows the `data-` attributes when something is picked. */
#pragma once

#include "frontend/inspect/stages.h"

const char *inspection_as_page(inspection *subject);
