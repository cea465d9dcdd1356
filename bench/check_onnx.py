#!/usr/bin/env python3
"""Checks the models of onnx_models.py at several sizes: their results against ONNX Runtime's, and their
gradients against PyTorch's in f64. It needs what inference.py does, and `transformers`.

An error is the norm of a tensor's difference, relative to its own norm; or for a gradient, to a thousandth of
the largest one's if that is more.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnx_models import MODELS, Inputs, Model
from safetensors.torch import load_file, save_file
from torch import Tensor

TOLERANCE = 1e-4


def run(fulgurite: str, model: Model, inputs: Inputs, folder: Path, *options: str) -> Inputs:
    save_file(inputs, folder / "in")
    files = ["--inputs", f"{folder}/in", "--outputs", f"{folder}/out"]
    subprocess.run([fulgurite, "run", model.path, *files, *options], check=True)
    return load_file(folder / "out")


def error(got: Tensor, expected: Tensor, least_norm: float = 0) -> float:
    return float((got - expected).norm()) / max(float(expected.norm()), least_norm)


def gradient_errors(model: Model, inputs: Inputs, cotangent: Tensor, got: Inputs) -> list[float]:
    module = model.make_module().double()
    y = module(**{name: x.double() if x.is_floating_point() else x for name, x in inputs.items()})
    (y if isinstance(y, Tensor) else y[0]).backward(cotangent.double())
    reached = {name: p for name, p in module.named_parameters() if p.grad is not None}
    filed = {
        w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in onnx.load(model.path).graph.initializer
    }

    def our_gradient(name: str, weight: Tensor) -> Tensor:
        """An exporter may transpose a linear layer's weight, which then loses its name."""
        if name in filed:
            return got[f"{name}.grad"]
        return next(got[f"{other}.grad"].T for other in filed if torch.equal(filed[other], weight.T.float()))

    least_norm = max(float(p.grad.norm()) for p in reached.values()) / 1000
    return [error(our_gradient(name, p), p.grad, least_norm) for name, p in reached.items()]


def check(name: str, fulgurite: str, folder: Path) -> float:
    """Prints each error, and gives the largest."""
    model, errors = MODELS[name](folder, fold=True), []
    session = onnxruntime.InferenceSession(model.path)
    for batch, length in [(1, model.length), (3, 37), (16, 50)]:
        inputs = model.make_inputs(batch, length)
        expected = session.run(None, {key: x.numpy() for key, x in inputs.items()})[0]
        errors.append(error(run(fulgurite, model, inputs, folder)["out0"], torch.tensor(expected)))
        print(f"{name}, batch {batch}, length {length}: the result is off by {errors[-1]:.1e}")

    model = MODELS[name](folder, fold=False)
    inputs = model.make_inputs(2, 40)
    cotangent = torch.randn(run(fulgurite, model, inputs, folder)["out0"].shape)
    got = run(fulgurite, model, inputs | {"out0.cotangent": cotangent}, folder, "--backward")
    found = gradient_errors(model, inputs, cotangent, got)
    print(f"{name}: the worst of {len(found)} gradients is off by {max(found):.1e}")
    return float(torch.tensor(errors + found).max())  # which, unlike Python's, keeps a nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        errors = [check(name, options.fulgurite, Path(folder)) for name in options.models]
    sys.exit(not all(each <= TOLERANCE for each in errors))


if __name__ == "__main__":
    main()
