"""A program as a user of 0.2 wrote it. It must go on running, unchanged, and resume from its saved state.

Usage: program.py STATE. If there is no such file, it trains from the start and saves one.
"""

import copy
import sys
from pathlib import Path

import fulgurite
import torch

torch.manual_seed(0)
cell = torch.nn.GRUCell(2, 4)
optimizer = torch.optim.Adam(cell.parameters(), lr=0.02)


def remember(xs):
    (last,) = fulgurite.scan(lambda h, x: cell(x, h), torch.zeros(3, 4), xs)
    return (last[:, :2] - xs.mean(0)).square().mean()


@fulgurite.jit(strict=True, sizes={"xs": {0: "time"}}, at_most={"time": 9})
def step(xs):
    optimizer.zero_grad()
    loss = remember(xs)
    loss.backward()
    optimizer.step()
    return loss.detach()


def batch(number):
    length = 9 - number % 5
    return (torch.arange(length * 6.0) * 0.7 + number).sin().view(length, 3, 2)


def root(a):
    (x,) = fulgurite.while_loop(
        lambda x: (x * x - a).abs() > 1e-4, lambda x: (x + a / x) / 2, a, max_steps=50
    )
    return fulgurite.cond(x > 2, torch.neg, torch.clone, x)[0]


state = Path(sys.argv[1])
step(batch(0))
if not state.exists():
    for number in range(1, 20):
        step(batch(number))
    fulgurite.save_state(step, state)
fulgurite.load_state(step, state)
for number in range(20, 24):
    loss = step(batch(number))
print(f"loss {loss:.4f}")

assert "scan" in fulgurite.last_traces(step)[0]
assert not fulgurite.examine(remember, batch(0)).refused
assert round(fulgurite.jit(root, check=True)(torch.tensor(9.0)).item()) == -3
compiled = torch.compile(copy.deepcopy(cell), backend="fulgurite")
torch.testing.assert_close(compiled(batch(0)[0]), cell(batch(0)[0]))
assert fulgurite.export(step, "libtrain.so", threads=1).exists()
