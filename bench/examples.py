"""Runs examples with their defaults, and reports the results that they print."""

import argparse
import re
import subprocess
from pathlib import Path

from engines import mpirun
from report import table

RESULT = re.compile(
    r"^(?:test accuracy|largest error:|learning took|upright after|\w+: +median) .*", re.MULTILINE
)


def result_of(example: Path) -> str:
    launcher = mpirun(2, "self,vader") if example.name.endswith("_mpi") else []
    lines = RESULT.findall(subprocess.check_output([*launcher, str(example)], text=True))
    if not lines:
        raise SystemExit(f"{example} printed no result")
    return "; ".join(" ".join(line.split()) for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="+", help="names of programs in the build folder's examples/")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    options = parser.parse_args()
    rows = ([f"`{name}`", result_of(options.build / "examples" / name)] for name in options.examples)
    print(table(["Example", "Result"], rows))


if __name__ == "__main__":
    main()
