#!/usr/bin/env python3
"""Shows how the time and memory of compiling grow with the size of a program.

    bench/scaling.py build/fulgurite [--nodes 10000 100000] [KIND...]

Each kind of program is written out with about that many ops, and run once with the disk cache off. The time
is the command's CPU time, on all of its threads, and the memory its peak resident size.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from report import table

WIDTH = 8
HEADER = (
    f'def f(x: "f32[{WIDTH}] requires_grad", v: "f32[{WIDTH}]", w: "f32[{WIDTH}, {WIDTH}] requires_grad"):'
)


def chain(nodes: int) -> Iterator[str]:
    """One op, again and again."""
    yield from ["v = sin(v)"] * nodes
    yield "return v"


def varied(nodes: int) -> Iterator[str]:
    """A chain whose every step has numbers of its own."""
    yield from (f"v = tanh(v * {1 + i / nodes} + {i / nodes})" for i in range(nodes // 3))
    yield "return v"


def sums(nodes: int) -> Iterator[str]:
    """A fan of reductions, and its gradient."""
    yield "s = sum(v)"
    yield from (f"s = s + sum(sin(x * {i + 2}))" for i in range(nodes // 4))
    yield "return grad(s, [x])"


def updates(nodes: int) -> Iterator[str]:
    """Steps of gradient descent, each with a `grad` and a write."""
    yield from ["g, = grad(sum(tanh(w @ v)), [w])", "with no_grad(): sub_(w, g)"] * (nodes // 5)
    yield "return"


def fan(nodes: int) -> Iterator[str]:
    """Many readers of one value, which are then added up."""
    yield from (f"a{i} = v * {i + 2}" for i in range(nodes // 2))
    yield "s = a0"
    yield from (f"s = s + a{i}" for i in range(1, nodes // 2))
    yield "return s"


def simulation(nodes: int) -> Iterator[str]:
    """An unrolled simulation, and its gradient."""
    yield "p = x"
    yield from ["v = v - 0.01 * tanh(w @ p)", "p = p + 0.01 * v"] * (nodes // 6)
    yield "return grad(sum(p), [x, w])"


def rows(nodes: int) -> Iterator[str]:
    """A chain that logs each step in a row of one tensor, and requires grad."""
    yield f"log = zeros([{nodes // 3}, {WIDTH}])"
    for i in range(nodes // 3):
        yield "x = sin(x)"
        yield f"copy_(select(log, 0, {i}), x)"
    yield "return log"


KINDS: dict[str, Callable[[int], Iterator[str]]] = {
    kind.__name__: kind for kind in (chain, varied, fan, sums, simulation, updates, rows)
}


def write_zeros(path: Path) -> None:
    header, end = {}, 0
    for name, rank in (("x", 1), ("v", 1), ("w", 2)):
        header[name] = {
            "dtype": "F32",
            "shape": [WIDTH] * rank,
            "data_offsets": [end, end := end + 4 * WIDTH**rank],
        }
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(end))


def measure(command: str, folder: Path, lines: Iterator[str]) -> tuple[float, float]:
    """Seconds and MiB."""
    program, inputs = folder / "program.fg", folder / "inputs"
    program.write_text("\n    ".join([HEADER, *lines]) + "\n")
    write_zeros(inputs)
    child = subprocess.Popen(
        [command, "run", program, "--inputs", inputs, "--outputs", folder / "outputs", "--threads", "1"],
        env=os.environ | {"FULGURITE_CACHE_MEGABYTES": "0"},
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("the program failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command")
    parser.add_argument(
        "kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)}; by default, all"
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"there is no kind named {unknown.pop()}")

    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for kind in options.kinds or KINDS:
            costs = [measure(options.command, Path(folder), KINDS[kind](nodes)) for nodes in options.nodes]
            lines.append([kind, *(f"{seconds:.2f} s, {size:.0f} MiB" for seconds, size in costs)])
    print(table(["Program", *(f"{nodes:,} ops" for nodes in options.nodes)], lines))


if __name__ == "__main__":
    main()
