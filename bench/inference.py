"""Measures inference from ONNX files beside ONNX Runtime, at a batch of 1 and of 16.

The two take turns in separate processes, and each figure is the median call of its best round. It needs
`onnx`, `onnxruntime`, `torchvision` and `huggingface_hub`.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
from engines import PEER_ALLOCATOR, settled, spawn, timed
from report import table
from safetensors.numpy import load_file, save_file

SECONDS_A_ROUND = 0.7


def run_peer(model: Path, folder: Path, threads: int) -> tuple[list[float], np.ndarray]:
    """The seconds of each call, of which there are enough to fill a round; and the first output."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session, inputs = onnxruntime.InferenceSession(model, settings), load_file(folder / "in")

    def call() -> float:
        return len(session.run(None, inputs))

    calls = max(6, int(SECONDS_A_ROUND / min(timed(call, 2)[0])))
    return timed(call, calls)[0], session.run(None, inputs)[0]


def measure(model: Path, folder: Path, options: argparse.Namespace) -> tuple[float, float]:
    """The seconds of a call in ONNX Runtime, and in fulgurite."""
    files = ["--inputs", folder / "in", "--outputs", folder / "out", "--timings", folder / "timings"]
    theirs, ours = [], []
    for _ in range(options.rounds):
        with multiprocessing.get_context("spawn").Pool(1) as child:
            seconds, expected = child.apply(run_peer, (model, folder, options.threads))
        spawn(
            [options.fulgurite, "run", model, *files, "--repeat", len(seconds), "--threads", options.threads],
            {},
        )
        np.testing.assert_allclose(
            load_file(folder / "out")["out0"], expected, atol=1e-4 * abs(expected).max()
        )
        theirs.append(settled(seconds))
        ours.append(settled(json.loads((folder / "timings").read_text())["call_seconds"]))
    return min(theirs), min(ours)


def main() -> None:
    from onnx_models import MODELS  # here, so that the children do not load PyTorch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.update(PEER_ALLOCATOR)
    rows, speedups = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in options.models:
            model = MODELS[name](folder, fold=True)
            for batch in (1, 16):
                inputs = model.make_inputs(batch, model.length)
                save_file({key: x.numpy() for key, x in inputs.items()}, folder / "in")
                theirs, ours = measure(model.path, folder, options)
                speedups.append(theirs / ours)
                rows.append(
                    [name, str(batch), f"{theirs * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{theirs / ours:.2f}"]
                )
    print(table(["Call, ms", "Batch", "ONNX Runtime", "fulgurite", "Speed-up"], rows))
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(speedups):.2f}.")


if __name__ == "__main__":
    main()
