"""Random writes to arguments that overlap, against eager PyTorch: values and gradients."""

import random
from collections.abc import Callable

import fulgurite
import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

SIZE = 6


def take_views(base: Tensor, seed: int) -> list[Tensor]:
    draw = random.Random(seed)
    views = []
    for position in range(3):
        viewed = base.detach() if position and draw.random() < 0.25 else base
        start, step = draw.randrange(SIZE - 1), draw.choice([1, 2])
        views.append(viewed if draw.random() < 0.25 else viewed[start : draw.randint(start + 1, SIZE) : step])
    return views


def outcome(function: Callable[..., Tensor], seed: int) -> list[Tensor | None]:
    x = torch.linspace(0.5, 1.5, SIZE, dtype=torch.float64).requires_grad_(seed % 3 > 0)
    weight = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    base = x * 1
    views = take_views(base, seed)
    total = function(weight, *views) + sum((view * view).sum() for view in (base, *views))
    total.backward()
    return [total, base, x.grad, weight.grad]


@pytest.mark.parametrize("seed", range(12))
def test_writes_to_overlapping_arguments(seed: int) -> None:
    steps = [divmod(number, 3) for number in random.Random(seed).choices(range(9), k=4)]

    def function(weight: Tensor, *views: Tensor) -> Tensor:
        total = weight * 1
        for read, written in steps:
            total = total + views[read].clone().sin().sum() + views[written].sum()
            views[written].mul_(2).add_(weight if written == 0 else 0.5)
        return total + sum(view.clone().cos().sum() for view in views)

    compiled = fulgurite.jit(function)
    for layout in (seed, seed + 100):
        assert_close(outcome(compiled, layout), outcome(function, layout))


def test_sharing_a_base_is_guarded() -> None:
    @fulgurite.jit
    def function(whole: Tensor, part: Tensor) -> Tensor:
        whole.mul_(2)
        return part.sum()

    for shares_base, expected in ((True, [2.0, 2, 0]), (False, [1.0, 1, 0]), (True, [2.0, 2, 0])):
        x = torch.ones(3, requires_grad=True)
        whole = x * 1
        part = whole[:2] if shares_base else x[:2] * 1
        part.data = whole.data[:2]
        function(whole, part).backward()
        assert_close(x.grad, torch.tensor(expected))
