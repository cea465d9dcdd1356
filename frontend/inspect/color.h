/* Colours a printed trace for a terminal. Only the eight basic colours are used, so that the user's theme
 * decides what is legible. */
#pragma once

#include "trace/print.h"

const char *listing_in_color(const listing *printed);
