#!/usr/bin/env bash
# Follows a page of the manual as its reader would, in the current folder. It saves each ```c NAME.c or NAME.h block
# under that name. Then it runs the commands of each ```console LANGUAGE block, which must succeed and print what the
# page shows; there, a line of `...` stands for any lines.
# Usage: follow.sh PAGE LANGUAGE COMPILER [FLAG...]
set -euo pipefail
page=$1 language=$2
compile=("${@:3}")

cc() {
    command "${compile[@]}" -Wall -Wextra -Wno-unused-parameter -Werror "$@"
}

awk '/^```$/ { file = "" } file { print > file } /^```c [a-z_]+\.[ch]$/ { file = $2 }' "$page"

typed="" shown=""
run_typed() {
    [[ -n $typed ]] || return 0
    local printed pattern=${shown//[/\\[}
    pattern=${pattern//...$'\n'/*}
    # shellcheck disable=SC2053 # the right side is meant as a pattern
    if ! printed=$(eval "$typed" 2>&1) || [[ $printed != ${pattern%$'\n'} ]]; then
        printf '%s: $ %s\n%s\nbut the page shows:\n%s' "$page" "$typed" "$printed" "$shown" >&2
        exit 1
    fi
}

mapfile -t lines < <(sed -n "/^\`\`\`console $language\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$page")
for line in "${lines[@]}"; do
    if [[ $line == '$ '* ]]; then
        run_typed
        typed=${line#'$ '} shown=""
    else
        shown+=$line$'\n'
    fi
done
run_typed
