#!/usr/bin/env bash
# The project in outside/ builds and runs against fulgurite, however it gets it.
# Usage: install.sh fetch|package ROOT BUILD_FOLDER
set -euo pipefail
way=$1 root=$2 build=$3

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$root/tests/project/outside" .

fail() {
    echo "$*"
    exit 1
}

expect_answer() {
    [[ $("$@") == "6 8" ]] || fail "$* does not print 6 8"
}

# build_outside FOLDER [CMAKE_OPTION...]
build_outside() {
    cmake -S outside -B "$1" -G Ninja --log-level=WARNING "${@:2}"
    cmake --build "$1" --parallel "$(nproc)"
    for program in jit_shared jit_static ahead_of_time; do
        expect_answer "$1/$program"
    done
    ! readelf --dynamic "$1/jit_static" "$1/ahead_of_time" | grep -iE 'NEEDED.*(fulgurite|llvm)' ||
        fail "a program needs a library that it should not"
}

# check_installation PREFIX: one that is not where it was installed to.
check_installation() {
    ! grep -rlIF -e "$root" -e "$build" -e "$scratch" "$1" || fail "those files name a folder of the build"
    build_outside found -DCMAKE_PREFIX_PATH="$1"
    readelf --dynamic found/jit_shared | grep -E 'NEEDED.*libfulgurite\.so\.[0-9]+\]'

    local pc flags
    pc=$(find "$1" -name fulgurite.pc)
    read -ra flags < <(pkg-config --cflags --libs "$pc")
    cc outside/jit.c "${flags[@]}" -o plain
    LD_LIBRARY_PATH=$(pkg-config --variable=libdir "$pc") expect_answer ./plain
    [[ $("$1/bin/fulgurite" --version) == "fulgurite $(pkg-config --modversion "$pc")" ]]

    for notice in "LLVM Exceptions" "The OpenBLAS Project" "TERMS AND CONDITIONS FOR USE"; do
        grep -q "$notice" "$1/share/doc/fulgurite/THIRD-PARTY-NOTICES" || fail "the notices lack: $notice"
    done

    groff -man -ww -Tascii -P-cbou "$1/share/man/man1/fulgurite.1" >page 2>warnings
    [[ ! -s warnings ]] || fail "the man page has warnings: $(<warnings)"
    for command in trace run compile; do
        for option in $("$1/bin/fulgurite" $command --help | grep -oP '^  \K-\S+'); do
            grep -qE -- "^ +$option( |$)" page || fail "the man page lacks $command $option"
        done
    done
}

# This builds fulgurite anew. So it is also the build to install from, and then to delete.
try_fetching() {
    git init --quiet --initial-branch=main checkout
    tar -C "$root" --anchored --exclude=./.git --exclude=./gpt2 --exclude='./build*' -c . | tar -C checkout -x
    git -C checkout add .
    git -C checkout -c user.name=test -c user.email=test@example.com commit --quiet --message "The sources"
    build_outside fetched -DREPOSITORY="file://$scratch/checkout" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=
    for extra in tests examples; do
        [[ ! -e fetched/_deps/fulgurite-build/$extra ]] || fail "a subproject builds its $extra"
    done

    build_outside fetched -DFULGURITE_INSTALL=ON
    cmake --install fetched --prefix prefix >/dev/null
    rm -rf checkout fetched
    mv prefix moved
    check_installation "$scratch/moved"

    echo "# changed" >>outside/solve.fg
    cmake --build found | grep "Compiling the tensor programs" || fail "a changed program is not compiled again"
}

# check_cross_build PREFIX
check_cross_build() {
    cp -r "$root/examples/cartpole" cross
    cat >cross/CMakeLists.txt <<-'END'
		cmake_minimum_required(VERSION 3.25)
		project(cross C)
		find_package(fulgurite REQUIRED)
		fulgurite_add_library(controller SHARED THREADS 1 PROGRAMS initialize.fg act.fg update.fg)
		add_executable(cartpole cartpole.c)
		target_link_libraries(cartpole controller m)
	END
    cmake -S cross -B crossed -G "Unix Makefiles" --log-level=WARNING -Dfulgurite_DIR="$1/lib/cmake/fulgurite" \
        -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
    cmake --build crossed
    readelf --file-header crossed/libcontroller.so | grep AArch64
}

try_package() {
    cpack --config "$build/CPackConfig.cmake" -B . -D CPACK_DEBIAN_COMPRESSION_TYPE=none
    dpkg-deb --field fulgurite_*.deb Depends | grep libjansson
    dpkg-deb --extract fulgurite_*.deb system
    ! readelf --dynamic system/usr/bin/fulgurite system/usr/lib/libfulgurite.so | grep -E 'R(UN)?PATH' ||
        fail "the package looks for libraries in a folder of its own"
    check_installation "$scratch/system/usr"
    [[ $(uname -m) != x86_64 ]] || check_cross_build "$scratch/system/usr"
}

case $way in
fetch) try_fetching ;;
package) try_package ;;
*) fail "usage: $0 fetch|package ROOT BUILD_FOLDER" ;;
esac
