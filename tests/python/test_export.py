"""The libraries that `export` writes, and their state."""

import copy
import ctypes
import functools
import json
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save, save_file
from support import COMMAND
from torch import Tensor, nn
from torch.testing import assert_close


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


def resumer(folder: Path, arguments: str, before: str = "") -> Callable[[str | Path, int], dict[str, Tensor]]:
    """Builds a C program on libstep.so, which loads a file, takes some steps, and saves the state."""
    (folder / "resume.c").write_text(f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include "step.h"
        int main(int count, char **words) {{
            static step_state state;
            float x[] = {{1, 1, 1}}, loss;
            size_t bytes = step_workspace_bytes(1);
            step_workspace *w = step_workspace_init(malloc(bytes), bytes, 1);
            int status = step_load(w, &state, words[1]);
            {before}
            for (int i = atoi(words[2]); i && !status; i--)
                status = step_run(w, &state, {arguments});
            return (status || step_save(w, &state, "out")) && fputs(step_error(w), stderr) >= 0;
        }}""")
    run(
        "cc",
        "-Wpedantic",
        "-Werror",
        "resume.c",
        "-L.",
        "-lstep",
        "-Wl,-rpath,.",
        "-o",
        "resume",
        folder=folder,
    )

    def resume(file: str | Path, steps: int) -> dict[str, Tensor]:
        run("./resume", str(file), str(steps), folder=folder)
        return {key: value.clone() for key, value in load_file(folder / "out").items()}

    return resume


class Trainer:
    """Its model has a tied weight, odd keys, an unused layer, and a buffer that it does not save."""

    def __init__(self, algorithm: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW) -> None:
        layers = {name: nn.Linear(3, 3) for name in ("fc-1", 'größe "😀*/', "fc_1", "spare")}
        self.model = nn.ModuleDict(layers)
        self.first, self.second, self.third, _ = layers.values()
        self.second.weight = self.first.weight
        self.model.register_buffer("shift", torch.arange(3.0), persistent=False)
        biases = [each.bias for each in layers.values()]
        weights = [each for each in self.model.parameters() if each.dim() == 2]
        self.optimizer = algorithm([{"params": weights}, {"params": biases, "lr": 0.02}], lr=0.05)

    def step(self, x: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss: Tensor = self.third(self.second(self.first(x + self.model.shift).tanh())).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def compiled(self) -> Callable[[Tensor], Tensor]:
        step = fulgurite.jit(self.step)
        step(torch.ones(3))
        return step


@pytest.mark.parametrize("algorithm", [torch.optim.AdamW, functools.partial(torch.optim.SGD, momentum=0.9)])
def test_a_run_goes_to_a_library_and_back(tmp_path: Path, algorithm: Any) -> None:
    unbroken, resumed, x = Trainer(algorithm), Trainer(algorithm), torch.ones(3)
    first, second = unbroken.compiled(), resumed.compiled()
    fulgurite.export(second, tmp_path / "libstep.so")
    resume = resumer(tmp_path, "x, &loss", "state.optimizer_param_groups_1_lr /= 2;")

    unbroken.optimizer.param_groups[0]["lr"] = 0.03
    fulgurite.save_state(first, tmp_path / "in")
    saved = resume("in", 2)
    weights = {key for key in saved if key.endswith((".weight", ".bias", "shift"))}
    assert weights == set(unbroken.model.state_dict())
    fulgurite.load_state(second, tmp_path / "out")
    assert [group["lr"] for group in resumed.optimizer.param_groups] == [0.03, 0.01]

    unbroken.optimizer.param_groups[1]["lr"] = 0.01
    losses = [unbroken.step(x) for _ in range(4)]
    assert_close([second(x), resumed.step(x)], losses[2:])
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict())


def test_a_file_that_does_not_fit_changes_nothing(tmp_path: Path) -> None:
    trainer = Trainer()
    step, before = trainer.compiled(), copy.deepcopy(trainer.model.state_dict())
    fulgurite.export(step, tmp_path / "libstep.so")
    resume = resumer(tmp_path, "x, &loss")
    fulgurite.save_state(
        Trainer(functools.partial(torch.optim.AdamW, amsgrad=True)).compiled(), tmp_path / "amsgrad"
    )
    other = {key: torch.randn_like(value) for key, value in before.items()}
    save_file(other, tmp_path / "differ")
    del other['größe "😀*/.weight']
    save_file(other | {"fc_1.bias": torch.ones(4)}, tmp_path / "fc_1.bias")
    del other["fc_1.bias"]
    save_file(other, tmp_path / "missing")
    for fault in ("amsgrad", "differ", "fc_1.bias", "missing"):
        with pytest.raises(ValueError, match=f"{fault}: .*{fault}"):
            fulgurite.load_state(step, tmp_path / fault)
        with pytest.raises(AssertionError, match=f"{fault}: .*{fault}"):
            resume(fault, 0)
    assert_close(trainer.model.state_dict(), before)


def test_a_library_loads_weights_as_they_are_published(tmp_path: Path) -> None:
    """In 16 bits, without the base model's name or the tied head, and with escapes in the header."""

    def build() -> nn.ModuleDict:
        base = nn.ModuleDict({"größe😀": nn.Linear(3, 3), "LayerNorm": nn.LayerNorm(3)})
        model = nn.ModuleDict({"base": base, "head": nn.Linear(3, 3, bias=False)})
        model["head"].weight = base["größe😀"].weight
        model.base_model_prefix = "base"  # type: ignore[assignment]
        return model

    model, other, mask = build(), build().bfloat16(), torch.tensor([1.0, 0, 2])
    forward = lambda m, x: (m["head"](m["base"]["LayerNorm"](m["base"]["größe😀"](x))) * mask).sum()  # noqa: E731
    compiled = fulgurite.jit(lambda x: forward(model, x))
    compiled(torch.ones(3))
    fulgurite.export(compiled, tmp_path / "libstep.so")

    published = {key.replace("Norm.weight", "Norm.gamma"): x for key, x in other["base"].state_dict().items()}
    file = save(published)
    end = 8 + struct.unpack("<Q", file[:8])[0]
    header = json.dumps(json.loads(file[8:end])).encode()
    (tmp_path / "in").write_bytes(struct.pack("<Q", len(header)) + header + file[end:])
    expected = other.float().state_dict()
    assert_close(resumer(tmp_path, "x, &loss")("in", 1), {**expected, "mask": mask})

    save_file(published | {"x": torch.ones(3)}, tmp_path / "in")
    run(COMMAND, "run", "./libstep.so", "--inputs", "in", "--outputs", "out", folder=tmp_path)
    assert_close(load_file(tmp_path / "out")["out0"], forward(other, torch.ones(3)))
    fulgurite.load_state(compiled, tmp_path / "in")
    assert_close(model.state_dict(), expected)


def test_several_models_are_told_apart_by_their_variables(tmp_path: Path) -> None:
    teacher, student, loss = nn.Linear(3, 2), nn.Linear(3, 2), nn.BCEWithLogitsLoss(torch.ones(2))
    cases = {
        lambda x: loss(student(x), x[:2]): {"weight", "bias", "loss.weight"},
        lambda x: student(x) - teacher(x): {
            "student.weight",
            "student.bias",
            "teacher.weight",
            "teacher.bias",
        },
    }
    for function, keys in cases.items():
        compiled = fulgurite.jit(function)
        compiled(torch.ones(3))
        fulgurite.save_state(compiled, tmp_path / "state")
        assert set(load_file(tmp_path / "state")) == keys
