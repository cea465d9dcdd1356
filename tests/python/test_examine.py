import copy
import random
import time
import types

import fulgurite
import torch
from support import line_of
from test_foreign import power
from torch import nn
from torch.testing import assert_close


def test_every_obstacle_is_reported_with_its_line():
    state = types.SimpleNamespace(mode="warm")

    def troubled(x, generator):
        y = x * random.random()
        y = y + torch.randn(3, generator=generator)
        y = power(y, 2)[0]
        if y.sum() > 0 and state.mode == "warm":
            state.mode = "running"
        return y * time.time()

    report = fulgurite.examine(troubled, torch.ones(3, requires_grad=True), torch.Generator())
    lines = [[each.partition(" ")[0] for each in part] for part in (report.refused, report.in_pytorch)]
    assert lines == [[line_of(troubled, 1), line_of(troubled, 2)], [line_of(troubled, 3)]]
    for fragment in (line_of(troubled, 4), line_of(troubled, 6), "state.mode"):
        assert fragment in " ".join(report.traced_again)
    assert "Nothing was compared" in str(report) and state.mode == "warm"


def test_a_step_is_compared_and_leaves_no_mark():
    model, losses = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    @fulgurite.jit
    def step(x):
        loss = model(x).tanh().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
        return loss

    step(torch.randn(5, 3))
    state = lambda: (model.state_dict(), [p.grad for p in model.parameters()], losses, scheduler.last_epoch)  # noqa: E731
    before = copy.deepcopy(state())
    report = fulgurite.examine(step, torch.randn(5, 3))
    assert str(report).startswith("It compiles whole.\n")
    assert_close(state(), before, rtol=0, atol=0)


def test_a_difference_is_found():
    def two_faced(x):
        return x.sin() + (x - x.detach()) * torch.compiler.is_compiling(), x + torch.compiler.is_compiling()

    report = fulgurite.examine(two_faced, torch.randn(3, requires_grad=True))
    assert [each.partition(" is off")[0] for each in report.differences] == [
        "result 1",
        "the gradient of `x`",
    ]
