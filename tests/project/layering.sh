#!/usr/bin/env bash
# A layer cannot reach those above it: not through its include path, nor by a relative path, nor by
# declaring their symbols for itself.
# Usage: layering.sh ROOT COMPILER (LAYER INCLUDE_FLAGS OBJECTS)..., from the lowest layer up
set -euo pipefail
cd "$1"
compiler=$2
shift 2

layers=() include_flags=() objects=()
for (( ; $#; )); do
    layers+=("$1") include_flags+=("$2") objects+=("$3")
    shift 3
done

failed=0
complain() {
    echo "$*"
    failed=1
}

# symbols FILTER LAYER_INDEX
symbols() {
    tr '|' '\n' <<<"${objects[$2]}" | xargs -d '\n' nm --extern-only --just-symbols "$1" | sort -u
}

for user in "${!layers[@]}"; do
    IFS='|' read -ra flags <<<"${include_flags[user]}"
    ! grep -rnE --include='*.[ch]' '#\s*include\s*["<](/|.*\.\./)' "${layers[user]}" ||
        complain "${layers[user]} includes a file by its path"

    for used in "${!layers[@]}"; do
        header=$(find "${layers[used]}" -name '*.h' -print -quit)
        if "$compiler" "${flags[@]}" -E -x c - <<<"#include <$header>" >/dev/null 2>&1; then
            ((used <= user)) || complain "${layers[user]} can include $header"
        else
            ((used > user)) || complain "${layers[user]} cannot include $header"
        fi
        ((used > user)) || continue
        reached=$(comm -12 <(symbols --undefined-only "$user") <(symbols --defined-only "$used"))
        [[ -z $reached ]] || complain "${layers[user]} uses these of ${layers[used]}: $reached"
    done
done

# Within those layers: optimizing and the kernel passes stand apart, code generation only follows the plan, and
# the verifier shares no reasoning with the passes that it checks.
forbid() {
    ! grep -rnE --include='*.[ch]' "#\s*include\s*\"$2" "$1" || complain "$1 includes $2"
}
forbid passes/analysis 'passes/(optimize|kernels)/'
forbid passes/optimize passes/kernels/
forbid passes/kernels passes/optimize/
forbid passes/kernels/verify 'passes/kernels/(lower|rewrite|fuse|plan|tuning)/'
forbid codegen 'passes/kernels/(lower|rewrite|fuse|plan|tuning)/'

((${#layers[@]} == 5 && failed == 0))
