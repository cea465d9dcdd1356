"""Runs the benchmarks, and writes their figures into docs/performance.md and the README.

A page marks the place of each section with `<!-- figures: NAME -->` and `<!-- end -->`. Each benchmark prints
Markdown, which goes between those marks as soon as it has finished. So a run may be stopped at any time, and
a section that is not run, or that fails, keeps the figures that it had.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OTHER_SIZES = [
    "gpt:width=320,heads=5,length=100",
    "mlp:batch=100",
    "cnn:channels=(3,24,48),batch=50",
    "lstm:batch=25,width=96",
]


@dataclass
class Section:
    command: list[object]  # a Python, a script of this folder, and its arguments
    peers: tuple[str, ...] = ()  # the modules whose versions the figures depend on
    rounds: int | None = None  # None if the script takes none
    is_slow: bool = False  # and so runs only when it is named


def list_sections(options: argparse.Namespace, scratch: Path) -> dict[str, Section]:
    ours, build = ["--fulgurite", options.build / "fulgurite"], ["--build", options.build]
    jax = ["--jax-python", options.jax_python]
    compare = [sys.executable, "compare.py", *ours, *jax]
    package = [options.python, "python.py", *ours, *jax]
    quantization = [sys.executable, "quantization.py", *build]
    examples = [sys.executable, "examples.py", *build]
    extras = ["--chart", scratch / "chart", "--headline", scratch / "headline"]
    return {
        "steps": Section([*compare, *extras], ("torch", "jax"), rounds=2),
        "loops": Section([sys.executable, "loops.py", *ours, *jax], ("jax",), rounds=2),
        "python": Section([*package, "call", "step", "per-sample"], ("torch", "jax"), rounds=2),
        "sizes": Section([options.python, "sizes.py"], ("torch",), rounds=3),
        "transforms": Section([options.python, "transforms.py"], ("torch",), rounds=5),
        "libraries": Section([sys.executable, "libraries.py", *ours], rounds=3),
        "quantized": Section([*quantization, "product"], rounds=2),
        "autocast": Section([*quantization, "autocast"], rounds=2),
        "memory": Section([sys.executable, "memory.py", *ours], rounds=2),
        "ranks": Section([sys.executable, "distributed.py", *build], ("torch",), rounds=1),
        "examples": Section(
            [*examples, "fashion_mnist", "fashion_quantized", "fashion_mnist_mpi", "cartpole", "swing_up"]
        ),
        "cores": Section([sys.executable, "cores.py", *ours], rounds=2),
        "audio": Section([*examples, "audio"]),
        "compiling": Section([sys.executable, "scaling.py", options.build / "fulgurite"]),
        "other-sizes": Section([*compare, *OTHER_SIZES], ("torch", "jax"), rounds=2, is_slow=True),
        "long-examples": Section([*examples, "fashion_cnn", "pinn"], is_slow=True),
        "models": Section([options.python, "models.py"], ("torch",), rounds=2, is_slow=True),
        "runs": Section(
            [options.python, "models.py", "epoch", "sampled", "generate"], ("torch",), rounds=1, is_slow=True
        ),
        "onnx": Section([options.python, "inference.py", *ours], ("onnxruntime",), rounds=3, is_slow=True),
        "tokens": Section([options.python, "tokens.py", *ours], rounds=2, is_slow=True),
        "fine-tune": Section([*package, "fine-tune"], ("torch",), is_slow=True),
        "lora": Section([*quantization, "lora"], is_slow=True),
        "decoding": Section([*examples, "gpt2"], is_slow=True),
    }


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True).strip()


def describe_machine() -> str:
    """A virtual machine may hide its CPU's full name, so the family and the model are given too."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = facts["flags"].split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "SSE"
    return (
        f"{len(os.sched_getaffinity(0))} cores of an {facts['model name']} "
        f"(family {facts['cpu family']}, model {facts['model']}) "
        f"with {vectors}{' and bf16' if 'avx512_bf16' in flags else ''}"
    )


def describe_run(section: Section, options: argparse.Namespace) -> str:
    commit = output_of("git", "-C", ROOT, "rev-parse", "--short", "HEAD")
    parts = [describe_machine(), f"{output_of(options.build / 'fulgurite', '--version')} at {commit}"]
    for peer in section.peers:
        python = options.jax_python if peer == "jax" else section.command[0]
        title = {"jax": "JAX", "onnxruntime": "ONNX Runtime", "torch": "PyTorch"}[peer]
        script = f"from importlib.metadata import version; print(version('{peer}'))"
        parts.append(f"{title} {output_of(python, '-c', script)}")
    parts += [
        f"`{name}={os.environ[name]}`" for name in ("FULGURITE_CPU", "FULGURITE_CORES") if name in os.environ
    ]
    if section.rounds:
        parts.append("one round" if section.rounds == 1 else f"the best of {section.rounds} rounds")
    return textwrap.fill(f"*Measured on {'; '.join(parts)}.*", 120, break_on_hyphens=False)


def write_between_marks(page: Path, name: str, text: str) -> None:
    mark = f"<!-- figures: {name} -->\n"
    before, rest = page.read_text().split(mark)
    draft = page.with_suffix(".new")
    draft.write_text(f"{before}{mark}{text}\n{rest[rest.index('<!-- end -->') :]}")
    draft.replace(page)


def run_section(name: str, section: Section, options: argparse.Namespace, scratch: Path) -> None:
    if section.rounds and options.rounds:
        section.rounds = options.rounds
    python, script, *arguments = section.command
    rounds = ["--rounds", section.rounds] if section.rounds else []
    conditions = describe_run(section, options)
    figures = output_of(python, ROOT / "bench" / str(script), *arguments, *rounds)
    print(f"{figures}\n", flush=True)
    write_between_marks(ROOT / "docs/performance.md", name, f"{figures}\n\n{conditions}")
    if name == "steps":
        (ROOT / "docs/performance.svg").write_text((scratch / "chart").read_text())
        headline = (scratch / "headline").read_text()
        write_between_marks(ROOT / "README.md", "headline", f"{headline}\n\n{conditions}")
    if name in ("models", "runs"):  # their last line is the mean and the range
        write_between_marks(ROOT / "README.md", name, f"- {figures.splitlines()[-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sections", nargs="*", help="those of docs/performance.md; by default, all but the slow"
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument(
        "--python",
        default=ROOT / "build-python/oldest/bin/python",
        help="a Python that has the package; by default the one that scripts/test-python sets up",
    )
    parser.add_argument("--jax-python", default=sys.executable, help="if JAX lives in another environment")
    parser.add_argument("--rounds", type=int, help="in place of each section's own number")
    options = parser.parse_args()

    failed = []
    with tempfile.TemporaryDirectory() as folder:
        sections = list_sections(options, Path(folder))
        if unknown := set(options.sections) - set(sections):
            parser.error(f"there is no section {unknown.pop()}; choose from {', '.join(sections)}")
        for name in options.sections or [name for name, section in sections.items() if not section.is_slow]:
            start = time.perf_counter()
            try:
                run_section(name, sections[name], options, Path(folder))
                print(f"== {name} is written, after {time.perf_counter() - start:.0f} s", file=sys.stderr)
            except (subprocess.CalledProcessError, OSError) as error:
                print(f"== {name} failed: {error}", file=sys.stderr)
                failed.append(name)
    if failed:
        sys.exit(f"These sections keep their old figures: {', '.join(failed)}")


if __name__ == "__main__":
    main()
