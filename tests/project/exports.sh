#!/usr/bin/env bash
# The library exports exactly what the public headers declare, and each header compiles alone as C11 and C++14.
# Usage: exports.sh ROOT LIBRARY C_COMPILER CXX_COMPILER
set -euo pipefail
root=$1 library=$2 c_compiler=$3 cxx_compiler=$4

strict=(-Wall -Wextra -Werror -fsyntax-only -I"$root/include")
for header in "$root"/include/fulgurite/*.h; do
    line="#include <fulgurite/$(basename "$header")>"
    "$c_compiler" -std=c11 "${strict[@]}" -x c - <<<"$line"
    "$cxx_compiler" -std=c++14 "${strict[@]}" -x c++ - <<<"$line"
done

# After preprocessing, a public function is the first name with a bracket that follows its attribute.
declared() {
    "$c_compiler" -E -P -I"$root/include" "$root/include/fulgurite/fulgurite.h" | tr '\n' ' ' |
        grep -oP 'visibility\("default"\)\)\)[^(;]*?\K\w+(?= *\()' | sort -u
}
exported() {
    nm --dynamic --defined-only --just-symbols "$library" | grep -oP '^\w+(?=@@FULGURITE_)' | sort -u
}

diff --label declared --label exported -U0 <(declared) <(exported)
if nm --dynamic --defined-only --just-symbols "$library" | grep -vE '^(fg_\w+@@)?FULGURITE_'; then
    exit 1
fi
echo "$(exported | wc -l) symbols are exported"
