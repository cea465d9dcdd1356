"""The libraries that `export` writes, and their state."""

import copy
import ctypes
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.testing import assert_close

COMMAND = Path(sysconfig.get_path("scripts")) / "fulgurite"


def run(*command: Any, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_training_goes_on_in_a_library(tmp_path: Path) -> None:
    model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))
    optimizer, x, y = torch.optim.AdamW(model.parameters(), 0.01), torch.randn(6, 4), torch.randn(6, 2)

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    compiled = fulgurite.jit(step)
    compiled(x, y)
    optimizer.param_groups[0]["lr"] = 0.02
    before = copy.deepcopy(model.state_dict())
    state = load_file(fulgurite.export(compiled, tmp_path / "libstep.so"))
    assert_close({name: state[name] for name in before}, before)
    assert_close(model.state_dict(), before)

    save_file(state | {"x": x, "y": y}, tmp_path / "in")
    run(
        COMMAND, "run", "./libstep.so", "--inputs", "in", "--outputs", "out", "--repeat", "3", folder=tmp_path
    )
    losses, after = [step(x, y) for _ in range(3)], load_file(tmp_path / "out")
    assert_close(after["out0"], losses[-1])
    assert_close({name: after[name] for name in before}, dict(model.state_dict()))


def test_a_module_exports_with_its_weights(tmp_path: Path) -> None:
    model = fulgurite.jit(nn.Linear(3, 2))
    model(torch.ones(3))
    assert_close(load_file(fulgurite.export(model, tmp_path / "libpolicy.so")), dict(model.state_dict()))
    assert ctypes.CDLL(str(tmp_path / "libpolicy.so")).policy_run


def test_what_a_library_cannot_do_is_refused(tmp_path: Path) -> None:
    w, kept = torch.ones(2, requires_grad=True), {}  # type: ignore[var-annotated]
    cases = {"zero_grad": lambda x: (x * w).sum().backward(), "copy_": lambda x: kept.update(last=x * 2)}
    for advice, function in cases.items():
        compiled = fulgurite.jit(function)
        compiled(torch.ones(2))
        with pytest.raises(fulgurite.TraceError, match=advice):
            fulgurite.export(compiled, tmp_path / "libf.so")
    assert not list(tmp_path.iterdir())
