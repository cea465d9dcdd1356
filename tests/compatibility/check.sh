#!/usr/bin/env bash
# What was written against each release, or stored by it, still works. The folders beside this script never change.
# Usage: check.sh ROOT BUILD_FOLDER COMPILER [FLAG...]
set -euo pipefail
root=$1 build=$2
compile=("${@:3}" -I"$root/include")
link=(-L"$build" "-Wl,-rpath,$build" -lfulgurite -lm)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${compile[@]}" "$root/tests/compatibility/compare.c" -o "$scratch/compare" "${link[@]}"

for release in "$root"/tests/compatibility/*/; do
    cd "$release"
    missing=$(nm --dynamic --defined-only --just-symbols "$build/libfulgurite.so" | grep -vxFf - symbols.txt || true)
    [[ -z $missing ]] || { echo "no longer exported: $missing" && exit 1; }

    "${compile[@]}" -Wall -Werror program.c -o "$scratch/program" "${link[@]}"
    cp checkpoint.safetensors "$scratch"
    "$scratch/program" "$scratch/checkpoint.safetensors" | diff resumed.txt -

    stored=(step.fg)
    [[ $(uname -m) != x86_64 ]] || stored+=(./libstep.so)
    for program in "${stored[@]}"; do
        "$build/fulgurite" run "$program" --inputs inputs.safetensors --outputs "$scratch/got" --repeat 3
        "$scratch/compare" "$scratch/got" outputs.safetensors
    done
    echo "release $(basename "$release") still works"
done
