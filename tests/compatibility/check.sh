#!/usr/bin/env bash
# What was written against each release, or stored by it, still works. The folders beside this script never change.
# Their Python programs are run by tests/python/test_package.py.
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
    version=FULGURITE_$(basename "$release")
    missing=$(nm --dynamic --defined-only --just-symbols "$build/libfulgurite.so" | sed 's/@.*//' | grep -vxFf - symbols.txt || true)
    [[ -z $missing ]] || { echo "no longer exported: $missing" && exit 1; }
    added=$(nm --dynamic --defined-only --just-symbols "$build/libfulgurite.so" | sed -n "s/@@$version\$//p" | grep -vxFf symbols.txt || true)
    [[ -z $added ]] || { echo "added to the released version $version: $added" && exit 1; }

    # It is linked against a stand-in whose symbols have no versions, as those of 0.1 had none, and runs on the library.
    sed 's/.*/void &(void) {}/' symbols.txt |
        "${@:3}" -shared -fPIC -Wl,-soname,libfulgurite.so.0 -x c - -o "$scratch/libfulgurite.so"
    "${compile[@]}" -Wall -Werror program.c -o "$scratch/program" -L"$scratch" "${link[@]}"
    cp checkpoint.safetensors "$scratch"
    "$scratch/program" "$scratch/checkpoint.safetensors" | diff resumed.txt -
    if [[ -e program.cpp ]]; then
        "${compile[@]}" -std=c++17 -Wall -Werror program.cpp -o "$scratch/program" "${link[@]}" -lstdc++
        "$scratch/program"
    fi

    stored=(step.fg)
    [[ $(uname -m) != x86_64 ]] || stored+=(./libstep.so)
    for program in "${stored[@]}"; do
        "$build/fulgurite" run "$program" --inputs inputs.safetensors --outputs "$scratch/got" --repeat 3
        "$scratch/compare" "$scratch/got" outputs.safetensors
    done
    echo "release $(basename "$release") still works"
done
