"""Runs examples with their defaults, and reports the results that they print. `gpt2` only samples."""

import argparse
import re
import subprocess
from pathlib import Path

from engines import mpirun
from report import table

RESULT = re.compile(
    r"^(?:test accuracy|largest error:|learning took|upright after|a token took|\w+: +median) .*",
    re.MULTILINE,
)
BLOCKS = re.compile(r"^blocks of (.+): (\d+) ns a sample, and (\d+) by hand$", re.MULTILINE)
OPTIONS = {"gpt2": ["--steps", "0", "--sample", "1000"]}


def output_of(example: Path) -> str:
    launcher = mpirun(2, "self,vader") if example.name.endswith("_mpi") else []
    command = [*launcher, str(example), *OPTIONS.get(example.name, [])]
    return subprocess.check_output(command, text=True, errors="replace")  # a token may be part of a character


def audio_table(example: Path) -> str:
    rows = [
        [length, ours, theirs, f"{int(theirs) / int(ours):.2f}"]
        for length, ours, theirs in BLOCKS.findall(output_of(example))
    ]
    if not rows:
        raise SystemExit(f"{example} printed no result")
    return table(["Samples in a block", "fulgurite, ns a sample", "By hand", "Speed-up"], rows)


def result_of(example: Path) -> str:
    lines = RESULT.findall(output_of(example))
    if not lines:
        raise SystemExit(f"{example} printed no result")
    return "; ".join(" ".join(line.split()) for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="+", help="names of programs in the build folder's examples/")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    options = parser.parse_args()
    folder = options.build / "examples"
    rows = [[f"`{name}`", result_of(folder / name)] for name in options.examples if name != "audio"]
    tables = [table(["Example", "Result"], rows)] if rows else []
    if "audio" in options.examples:
        tables.append(audio_table(folder / "audio"))
    print("\n\n".join(tables))


if __name__ == "__main__":
    main()
