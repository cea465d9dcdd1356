#!/usr/bin/env bash
# Every example in the manual works: each ```c or ```cpp block compiles and runs, and each ```python block traces.
# A page with ```console c blocks is also followed from its start to its end.
# Usage: documentation.sh ROOT BUILD_FOLDER COMPILER [FLAG...]
set -euo pipefail
shopt -s nullglob
root=$1 build=$2
compile=("${@:3}")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# A block's file is named after its page and line, so that a failure says where it is.
for page in "$root"/README*.md "$root"/docs/*.md; do
    awk -v page="$(basename "$page" .md)" '
        file && /^ *```/ { close(file); file = ""; next }
        file { print substr($0, indent) > file }
        /^ *```(c|cpp|python)$/ { indent = index($0, "`"); file = page "-" NR (/python/ ? ".fg" : /cpp/ ? ".cpp" : ".c") }
    ' "$page"
done

# A block that includes "NAME.h" calls the library that is compiled from the programs on its page.
compile_library() {
    local name
    name=$(grep -oP '^#include "\K\w+(?=\.h")' "$1") || return 0
    "$build/fulgurite" compile "${1%-*}"-*.fg -o "lib$name.a" && echo "lib$name.a"
}

try_example() {
    local language=()
    [[ $1 != *.cpp ]] || language=(-std=c++17 -lstdc++)
    case $1 in
    *.md)
        cd "$(mktemp -dp .)" && cp "$root"/docs/*.onnx . &&
            PATH=$build:$PATH CPATH=$root/include LIBRARY_PATH=$build LD_LIBRARY_PATH=$build \
            "$root/tests/project/follow.sh" "$1" c "${compile[@]}"
        ;;
    *.fg) "$build/fulgurite" trace "$1" ;;
    *.c | *.cpp)
        library=$(compile_library "$1") || return
        "${compile[@]}" -Wall -Wextra -Wno-unused-parameter -Werror -I"$root/include" "$1" ${library:+"$library"} -o example \
            "${language[@]}" -L"$build" -Wl,-rpath,"$build" -lfulgurite -lm -pthread && ./example
        ;;
    esac
}

mapfile -t followed < <(grep -lxF '```console c' "$root"/docs/*.md)
passed=0 failed=0
for example in *.c *.cpp *.fg "${followed[@]}"; do
    if output=$(try_example "$example" 2>&1); then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        printf '%s fails:\n%s\n' "$example" "$output"
    fi
done
echo "examples: $passed passed, $failed failed"
((passed > 0 && failed == 0))
