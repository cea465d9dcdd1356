"""The process around a trace: Ctrl-C, forks, other threads and the random generator."""

import os
import sys
import threading

import fulgurite
import pytest
import torch
import torch.nn.functional as F
from support import as_in_eager
from torch.testing import assert_close


def _interrupted(point):
    """Traces a first step, with Ctrl-C as the given call of any Python function begins. Gives the count of
    calls."""
    w, calls = torch.nn.Parameter(torch.ones(2)), 0
    optimizer = torch.optim.Adam([w], 0.5)

    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()

    def interrupt(frame, event, argument):
        nonlocal calls
        if event == "call" and (calls := calls + 1) == point:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        fulgurite.jit(step)()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    assert not torch.compiler.is_compiling() and torch.is_grad_enabled()
    assert "as_subclass" not in vars(torch.Tensor)
    before = w.detach().clone()
    step()
    assert_close(w.detach(), before - 0.5)
    return calls


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_leaves_nothing_half_made():
    _interrupted(0)
    count = _interrupted(0)
    for point in range(1, count, count // 150):
        _interrupted(point)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_other_threads_and_their_forks_do_not_see_a_trace():
    inside, go = threading.Lock(), threading.Lock()

    def slow(x):
        inside.release()
        go.acquire()
        return x + torch.compiler.is_compiling()

    inside.acquire()
    go.acquire()
    results = []
    tracing = threading.Thread(target=lambda: results.append(fulgurite.jit(slow)(torch.ones(()))))
    tracing.start()
    inside.acquire()
    try:
        assert not torch.compiler.is_compiling()
        if (child := os.fork()) == 0:
            os._exit(int(fulgurite.jit(torch.neg)(torch.ones(())) + 1))
        assert os.waitpid(child, 0)[1] == 0
    finally:
        go.release()
        tracing.join()
    assert results == [2]


def test_seeding_inside_is_seeding_before():
    def draw():
        return torch.rand(8), F.dropout(torch.ones(32))

    seeded, plain = fulgurite.jit(lambda seed: (torch.manual_seed(seed), draw())[1]), fulgurite.jit(draw)
    for seed in (0, 0, 1):
        found, after = seeded(seed), torch.rand(2)
        torch.manual_seed(seed)
        assert_close((found, after), (plain(), torch.rand(2)), rtol=0, atol=0)


@as_in_eager
def test_a_forked_generator_is_put_back(jit):
    @jit
    def function(seed):
        with torch.random.fork_rng(devices=[]):
            ahead = torch.rand(8)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            fixed = torch.rand(8)
        with torch.random.fork_rng(devices=[]):
            return ahead, fixed, torch.rand(8)

    first, between, second = function(3), torch.rand(2), function(3)
    return (
        between,
        torch.equal(first[0], first[2]),
        torch.equal(first[0], second[0]),
        torch.equal(first[1], second[1]),
    )


def test_a_state_from_outside_is_guarded():
    state = torch.get_rng_state()
    function = fulgurite.jit(lambda: (torch.set_rng_state(state), torch.rand(8))[1])
    first, again = function(), function()
    state.copy_(torch.Generator().manual_seed(9).get_state())
    assert torch.equal(first, again) and not torch.equal(first, function())
