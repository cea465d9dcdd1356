#!/bin/sh
# Builds a library from the sources and objects in the current folder, and leaves it there as `library`.
# A source whose object is already there is not compiled. `describe` builds nothing, and leaves in `description` all
# that decides the objects of runtime/.
# Usage: link.sh shared|static|object|describe FILE_NAME COMPILER [ARGUMENT...]
# shellcheck disable=SC2086 # the flags and libraries are lists of words
set -eu
export LC_ALL=C # the order of the files decides the library's bytes
kind=$1 file_name=$2
shift 2 # what is left is the compiler

flags="-std=gnu11 -O2 -ffp-contract=off -Wno-psabi -fPIC -fvisibility=hidden -ffunction-sections -D_GNU_SOURCE -I. -Iinclude"
libraries="-lm -pthread"
[ -f runtime/pool.c ] || flags="$flags -DSTANDALONE_WITHOUT_POOL"
[ ! -f runtime/routines/lapack.c ] || libraries="-lopenblas $libraries"

undefined="-Wl,-z,defs"
[ ! -f externs.c ] || undefined="" # the program defines those functions

if [ "$kind" = describe ]; then
    { cat "$0" && printf '%s\n' "$@" && "$@" -v && "$@" $flags -E -dD runtime/*.c runtime/*/*.c; } >described 2>&1 &&
        mv described description
    exit
fi

jobs=""
for source in *.c runtime/*.c runtime/*/*.c; do
    name=${source##*/}
    [ ! -f "${name%.c}.o" ] || continue
    "$@" $flags -c "$source" &
    jobs="$jobs $!"
done
failed=0
for job in $jobs; do
    wait "$job" || failed=1
done
[ "$failed" = 0 ]

# One object, in which only the library's own functions are global.
"$@" -r -nostdlib ./*.o -o joined
"$("$@" -print-prog-name=objcopy)" --localize-hidden --redefine-syms=renamings joined library.o

case $kind in
object) mv library.o built ;;
static) "$("$@" -print-prog-name=ar)" rcsD built library.o ;;
# Symbols are bound as it loads, so that a first call is like any other.
shared) "$@" -shared library.o -o built -Xlinker "-soname=$file_name" $undefined -Wl,-z,now,--gc-sections,--as-needed $libraries ;;
esac
mv built library
