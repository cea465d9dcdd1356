#!/usr/bin/env python3
"""Measures a training step as a library beside the JIT, and its compile with a cold and a warm disk cache.

The step is an MLP of 784-256-128-10 with AdamW, on batches of 128; or else each FOLDER's step.fg, on its
in.safetensors. The two ways take turns in separate processes, and each keeps its best round's median call.
"""

import argparse
import itertools
import json
import math
import os
import random
import statistics
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any

WIDTHS, BATCH = [784, 256, 128, 10], 128

UPDATE = """\
        lerp_({0}_mean, d_{0}, 0.1)
        addcmul_(mul_({0}_variance, 0.999), d_{0}, d_{0}, value=0.001)
        mul_({0}, 0.999999)
        sub_({0}, rate * {0}_mean / (sqrt({0}_variance) / correction + 1e-8))
"""


def mlp_source(shapes: dict[str, list[int]], weights: list[str]) -> str:
    parameters = "".join(
        f'    {name}: "{"i64" if name == "y" else "f32"}{shape}{" requires_grad" * (name in weights)}",\n'
        for name, shape in shapes.items()
    )
    logits = "linear(x, w0, b0)"
    for layer in range(1, len(WIDTHS) - 1):
        logits = f"linear(relu({logits}), w{layer}, b{layer})"
    return f"""def step(\n{parameters}):
    loss = cross_entropy({logits}, y)
    {", ".join(f"d_{name}" for name in weights)} = grad(loss, [{", ".join(weights)}])
    with no_grad():
        add_(count, 1)
        rate = 1e-4 / (1 - 0.9**count)
        correction = sqrt(1 - 0.999**count)
{"".join(UPDATE.format(name) for name in weights)}    return detach(loss)
"""


def write_mlp(folder: Path) -> Path:
    weights: dict[str, list[int]] = {}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        weights |= {f"w{layer}": [outputs, inputs], f"b{layer}": [outputs]}
    moments = {f"{name}_{kind}": shape for name, shape in weights.items() for kind in ("mean", "variance")}
    shapes = {"y": [BATCH], "x": [BATCH, WIDTHS[0]], "count": []} | weights | moments
    folder.mkdir()
    (folder / "step.fg").write_text(mlp_source(shapes, list(weights)))

    draw, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        count, start = math.prod(shape), len(data)
        if name == "y":
            data += struct.pack(f"<{count}q", *draw.choices(range(WIDTHS[-1]), k=count))
        else:
            deviation = 1 if name == "x" else 0.05 if name in weights else 0
            data += struct.pack(f"<{count}f", *(draw.gauss(0, deviation) for _ in range(count)))
        dtype = "I64" if name == "y" else "F32"
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    (folder / "in.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


def measure(folder: Path, scratch: Path, options: argparse.Namespace) -> str:
    source, library, timings = folder / "step.fg", scratch / "libstep.so", scratch / "timings.json"

    def run(target: Path, cache: str, calls: int) -> Any:
        files = ["--inputs", folder / "in.safetensors", "--outputs", os.devnull, "--timings", timings]
        numbers = ["--repeat", calls, "--threads", options.threads]
        environment = os.environ | {"FULGURITE_CACHE_DIR": cache, "FULGURITE_CACHE_MEGABYTES": "256"}
        subprocess.run(
            [options.fulgurite, "run", target, *map(str, files + numbers)], env=environment, check=True
        )
        return json.loads(timings.read_text())

    subprocess.run([options.fulgurite, "compile", source, "-o", library], check=True)
    rounds = []
    for _ in range(options.rounds):
        cache = tempfile.mkdtemp(dir=scratch)
        cold = run(source, cache, 3)
        calls = max(3, min(int(options.seconds / min(cold["call_seconds"])), 20000))
        warm, compiled = run(source, cache, calls), run(library, cache, calls)
        medians = [statistics.median(each["call_seconds"]) for each in (warm, compiled)]
        rounds.append([cold["compile_seconds"], warm["compile_seconds"], *medians])
    cold, warm, jit, ahead = (1e3 * min(column) for column in zip(*rounds, strict=True))
    return (
        f"| {folder.name} | {library.stat().st_size / 1e3:.0f} | {jit:.4g} | {ahead:.4g} | {ahead / jit:.3f} "
        f"| {cold:.1f} | {warm:.1f} | {warm / cold:.3f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--fulgurite", default="build/fulgurite")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="of calls in a round")
    options = parser.parse_args()
    print("| Step | Library, KB | JIT, ms | Library, ms | Ratio | Cold, ms | Warm, ms | Ratio |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in options.folders or [write_mlp(Path(scratch, "mlp"))]:
            print(measure(folder, Path(scratch), options), flush=True)


if __name__ == "__main__":
    main()
