#!/usr/bin/env python3
"""Checks the gpt2 example's logits and first ten losses against PyTorch's, on the same tokens.

Run gpt2_prepare.py first. Needs: pip install safetensors torch transformers
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import GPT2LMHeadModel

STEPS, BATCH, LENGTH, RATE = 10, 4, 64, 5e-5
TOLERANCE = 1e-3


def run_example(program: Path, folder: Path) -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch) / "record.safetensors"
        files = {"weights": folder / "model.safetensors", "tokens": folder / "tokens.safetensors"}
        options = {
            "steps": STEPS,
            "batch": BATCH,
            "length": LENGTH,
            "rate": RATE,
            "sample": 0,
            "record": record,
        }
        words = [word for name, given in (files | options).items() for word in (f"--{name}", str(given))]
        subprocess.run([program, *words], check=True)
        return {name: tensor.clone() for name, tensor in load_file(record).items()}


def run_pytorch(folder: Path) -> dict[str, torch.Tensor]:
    model = GPT2LMHeadModel.from_pretrained(folder).eval()  # the example has no dropout
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)
    text, size = load_file(folder / "tokens.safetensors")["text"], BATCH * LENGTH
    results = {"losses": torch.zeros(STEPS, dtype=torch.float64)}
    for step in range(STEPS):
        stretch = text[step % ((len(text) - 1) // size) * size :][: size + 1]
        logits = model(stretch[:-1].view(BATCH, LENGTH)).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), stretch[1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        results.setdefault("logits", logits.detach())
        results["losses"][step] = loss.item()
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path("build/examples/gpt2"))
    parser.add_argument("--folder", type=Path, default=Path("gpt2"), help="as given to gpt2_prepare.py")
    options = parser.parse_args()
    ours, theirs = run_example(options.program.resolve(), options.folder), run_pytorch(options.folder)

    # A logit can be near zero, so its error is taken relative to the mean size of those in its row.
    scales = {"logits": theirs["logits"].abs().mean(-1, keepdim=True), "losses": theirs["losses"]}
    errors = {
        name: ((ours[name] - theirs[name]).abs() / scale).max().item() for name, scale in scales.items()
    }
    for name, error in errors.items():
        print(f"{name}: largest relative difference {error:.1e}, of {TOLERANCE:.0e} allowed")
    return 0 if all(error <= TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
