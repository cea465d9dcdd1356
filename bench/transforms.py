#!/usr/bin/env python3
"""Times Fourier transforms in f32 through `fulgurite.jit`, beside eager PyTorch's.

The two take turns, and each keeps its best round's median. Both times include the call from Python.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import fulgurite
import torch
from report import table
from torch import Tensor, fft

WINDOW = torch.hann_window(512)


def spectrogram(x: Tensor) -> Tensor:
    return torch.stft(x, 512, 128, window=WINDOW, return_complex=True).abs()


# A title, the function, and the shape and the dtype of its input.
CASES: list[tuple[str, Callable[[Tensor], Tensor], tuple[int, ...], torch.dtype]] = [
    ("fft", fft.fft, (4096, 64), torch.cfloat),
    ("fft", fft.fft, (256, 1024), torch.cfloat),
    ("fft", fft.fft, (256, 1000), torch.cfloat),
    ("fft", fft.fft, (64, 1009), torch.cfloat),
    ("fft", fft.fft, (16, 16384), torch.cfloat),
    ("fft", fft.fft, (1, 4096), torch.cfloat),
    ("fft", fft.fft, (1, 1 << 20), torch.cfloat),
    ("rfft", fft.rfft, (1024, 400), torch.float),
    ("rfft", fft.rfft, (256, 2048), torch.float),
    ("irfft", fft.irfft, (256, 1025), torch.cfloat),
    ("fft2", fft.fft2, (8, 256, 256), torch.cfloat),
    ("rfft2", fft.rfft2, (128, 64, 64), torch.float),
    ("abs of stft", spectrogram, (16, 16000), torch.float),
]


def median_seconds(function: Callable[[Tensor], Tensor], x: Tensor) -> float:
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 0.05:
        start = time.perf_counter()
        function(x)
        seconds.append(time.perf_counter() - start)
    time.sleep(0.02)  # until its threads have stopped spinning
    return median(seconds)


def measure(rounds: int) -> str:
    rows = []
    for title, function, sizes, dtype in CASES:
        x, compiled = torch.randn(sizes, dtype=dtype), fulgurite.jit(function)
        expected = function(x)
        assert (compiled(x) - expected).norm() < 1e-6 * expected.norm(), title
        times = [(median_seconds(function, x), median_seconds(compiled, x)) for _ in range(rounds)]
        theirs, ours = (min(each) * 1e6 for each in zip(*times, strict=True))
        rows.append([f"{title} of {list(sizes)}", f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}"])
    return table(["Transform", "PyTorch, µs", "fulgurite, µs", "Speed-up"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print(measure(arguments.rounds))
