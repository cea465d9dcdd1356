"""Whether a function's branches settle. If they do not, tracing and trying traces would cost more than
PyTorch takes, so the function is left to PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite import _native as native

# So many traces may be made because a value has changed. One counts for more if it is unlikely ever to be
# used: if it rests on the value of a float, or was abandoned.
_MOST_TRACES, _COSTLY = 8, 4

# A run whose guard fails is wasted. Each call that a trace serves pays for one of those.
_MOST_UNPAID_RUNS = 32

# What a failed check raises. On a path that the call would not have taken, any check may fail first.
FAILURES = (native.CheckError, IndexError, torch.linalg.LinAlgError)

Run = Callable[[tuple[Any, ...], tuple[int, ...]], list[Tensor] | str]


class Divergence(str):
    """Why a trace's code has found that it does not fit the call."""


class Settling:
    def __init__(self) -> None:
        self._traces = self._unpaid_runs = 0
        self.reason = ""  # why there are to be no more traces
        self.is_hopeless = False  # even the traces that there are cost more than they save

    @property
    def may_trace(self) -> bool:
        return self._traces < _MOST_TRACES

    @property
    def may_spare_a_trace(self) -> bool:
        return self._traces + _COSTLY < _MOST_TRACES

    def count_divergence(self, reason: str, is_costly: bool) -> None:
        """For a call that no trace has fitted."""
        self._traces += _COSTLY if is_costly else 1
        self.reason = reason

    def stop_tracing(self, reason: str) -> None:
        self._traces, self.reason = _MOST_TRACES, reason

    def watch(self, run: Run, draws: bool) -> Run:
        """A call that diverges leaves the generator as it was. Else a branch on a random number would be
        drawn again until it fitted some trace."""

        def watched(inputs: tuple[Any, ...], without_grad: tuple[int, ...]) -> list[Tensor] | str:
            state = torch.get_rng_state() if draws else None
            try:
                buffers = run(inputs, without_grad)
            except FAILURES as failure:
                divergence = Divergence(str(failure).replace(": check: ", ": "))
                if state is not None:
                    torch.set_rng_state(state)
                self._unpaid_runs += 1
                if self._unpaid_runs > _MOST_UNPAID_RUNS:
                    self.is_hopeless = True
                    self.stop_tracing(divergence)
                return divergence
            if self._unpaid_runs and type(buffers) is list:
                self._unpaid_runs -= 1
            return buffers

        return watched
