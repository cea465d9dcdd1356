#!/usr/bin/env bash
# An installed wheel takes from the system only what manylinux promises, has a notice for the rest, and works.
# Usage: wheel.sh ENVIRONMENT
set -euo pipefail
environment=$(realpath "$1")
packages=$("$environment/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')

fail() {
    echo "$*"
    exit 1
}

promised='^(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libz)\.so'
for binary in "$packages"/fulgurite/_native*.so "$packages"/fulgurite.scripts/fulgurite; do
    linked=$(ldd "$binary")
    ! grep -F ' => ' <<<"$linked" | grep -vF " => $packages/" | tr -d '\t' | grep -vE "$promised" ||
        fail "$binary needs those libraries from the system"
done

notices=$(echo "$packages"/fulgurite-*.dist-info/licenses/THIRD-PARTY-NOTICES)
for name in LLVM OpenBLAS $(find "$packages/fulgurite.libs" -type f -printf '%f\n' | sed 's/-.*//'); do
    grep -qE "^==== .*$name" "$notices" || fail "the wheel has no notice for $name"
done

# The command compiles a program that needs LLVM and LAPACK, and runs it on a file with no tensors.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
printf 'def f():\n    check(all(eq(linalg_cholesky(4 * eye(20)), 2 * eye(20))), "wrong")\n' >f.fg
printf '\2\0\0\0\0\0\0\0{}' >in
FULGURITE_CACHE_MEGABYTES=0 "$environment/bin/fulgurite" run f.fg --inputs in --outputs out
echo "the wheel works by itself"
