#!/usr/bin/env python3
"""Checks published models, unmodified and with their weights, against eager PyTorch: the loss, every gradient
and every buffer, under fulgurite.jit and under torch.compile. It needs `transformers` and `timm`, and
downloads 500 MB.

An error is the norm of a tensor's difference, relative to its own norm or to a thousandth of the largest
gradient's, whichever is larger. A run in f32 may agree with eager PyTorch in f32 or in f64. Rounding can flip
a ReLU whose input is nearly zero, which moves gradients by far more than the tolerance, in PyTorch too. So a
run that is no further off than the two eager runs are from each other is made again in f64, and judged there.
"""

import argparse
import copy
import sys
import warnings
from collections.abc import Callable
from typing import Any

import fulgurite
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A model, and its loss on a fixed batch, given whatever stands for the model and the dtype of its weights.
Subject = tuple[nn.Module, Callable[[Any, torch.dtype], Tensor]]

TOLERANCE = 1e-4


def padded_tokens(vocabulary: int) -> dict[str, Tensor]:
    mask = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    return {"input_ids": torch.randint(1000, vocabulary, (2, 24)) * mask, "attention_mask": mask}


def gpt2() -> Subject:
    from transformers import AutoModelForCausalLM

    model, batch = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), padded_tokens(50257)
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return model, lambda run, dtype: run(**batch, labels=labels).loss


def bert() -> Subject:
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    batch = padded_tokens(30522)
    return model, lambda run, dtype: run(**batch, labels=torch.tensor([0, 1])).loss


def resnet18() -> Subject:
    import timm

    model = timm.create_model("resnet18", pretrained=True).train()
    images, labels = torch.randn(4, 3, 96, 96), torch.randint(1000, (4,))
    return model, lambda run, dtype: F.cross_entropy(run(images.to(dtype)), labels)


def whole_step(model: nn.Module, loss_of: Callable[..., Tensor], dtype: torch.dtype) -> Tensor:
    loss = loss_of(model, dtype)
    loss.backward()
    return loss


def by_torch_compile(model: nn.Module, loss_of: Callable[..., Tensor], dtype: torch.dtype) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*runs in PyTorch")
        return whole_step(torch.compile(model, backend="fulgurite"), loss_of, dtype)


SUBJECTS = {"gpt2": gpt2, "bert": bert, "resnet18": resnet18}
WAYS: dict[str, Callable[..., Tensor]] = {
    "jit(model)": lambda model, *rest: whole_step(fulgurite.jit(model), *rest),
    "jit(step)": lambda *args: fulgurite.jit(whole_step)(*args),
    "torch.compile": by_torch_compile,
}


def outcome(way: Callable[..., Tensor], subject: Subject, dtype: torch.dtype) -> dict[str, Tensor]:
    model = copy.deepcopy(subject[0]).to(dtype)
    found = {"loss": way(model, subject[1], dtype).detach()}
    found |= {f"{name}.grad": p.grad for name, p in model.named_parameters() if p.grad is not None}
    return found | dict(model.named_buffers())


def worst_error(got: dict[str, Tensor], expected: dict[str, Tensor]) -> tuple[float, str]:
    assert got.keys() == expected.keys()
    floor = max(float(x.norm()) for name, x in expected.items() if name.endswith(".grad")) / 1000

    def error(x: Tensor, y: Tensor) -> float:
        return float((x - y).norm().nan_to_num(torch.inf)) / max(float(y.norm()), floor)

    return max((error(got[name].double(), x.double()), name) for name, x in expected.items())


def check(name: str) -> bool:
    torch.manual_seed(0)
    subject, passed = SUBJECTS[name](), True
    eager = [outcome(whole_step, subject, dtype) for dtype in (torch.float32, torch.float64)]
    gap = worst_error(*eager)[0]
    print(
        f"{name}: {len(eager[0])} tensors, loss {eager[0]['loss']:.6f}; eager f32 and f64 differ by {gap:.1e}"
    )
    for title, way in WAYS.items():
        got = outcome(way, subject, torch.float32)
        worst, where = min(worst_error(got, expected) for expected in eager)
        if TOLERANCE < worst <= gap:
            print(f"    {title:14} error {worst:.1e} in f32; in f64:")
            got = outcome(way, subject, torch.float64)
            worst, where = worst_error(got, eager[1])
        verdict = "ok" if worst <= TOLERANCE else "WRONG"
        print(f"    {title:14} loss {got['loss']:.6f}, error {worst:.1e} in {where}: {verdict}")
        passed &= worst <= TOLERANCE
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SUBJECTS), help=", ".join(SUBJECTS))
    sys.exit(not all([check(name) for name in parser.parse_args().models]))  # noqa: C419  (all must run)
