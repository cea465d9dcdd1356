"""nn.LSTM, nn.GRU, nn.RNN and their cells, unrolled. The inputs of all steps are projected in one product."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fulgurite._ops.registry import define, lowers, refusing

State = tuple[Tensor, ...]

# From the projections of the input and of the hidden state, and the state, to the next state.
Cell = Callable[[Tensor, Tensor, State], State]


def _lstm(given: Tensor, hidden: Tensor, state: State) -> State:
    admit, keep, candidate, emit = (given + hidden).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _gru(given: Tensor, hidden: Tensor, state: State) -> State:
    given_parts, hidden_parts = given.chunk(3, -1), hidden.chunk(3, -1)
    reset, keep = ((given_parts[i] + hidden_parts[i]).sigmoid() for i in range(2))
    candidate = (given_parts[2] + reset * hidden_parts[2]).tanh()
    return (candidate + keep * (state[0] - candidate),)


def _as_state(given: Tensor | Sequence[Tensor]) -> State:
    return (given,) if isinstance(given, Tensor) else tuple(given)


def _sweep(
    cell: Cell, x: Tensor, state: State, weights: Sequence[Tensor], has_biases: bool, backwards: bool
) -> tuple[Tensor, State]:
    """One direction of one layer, over x: [time, batch, features]."""
    input_bias, hidden_bias = weights[2:4] if has_biases else (None, None)
    steps, outputs = F.linear(x, weights[0], input_bias).unbind(), []
    for given in reversed(steps) if backwards else steps:
        state = cell(given, F.linear(state[0], weights[1], hidden_bias), state)
        if len(weights) % 2:  # an LSTM's proj_size
            state = F.linear(state[0], weights[-1]), *state[1:]
        outputs.append(state[0])
    return torch.stack(outputs[::-1] if backwards else outputs), state


def _define(name: str, cell: Cell) -> None:
    @lowers(f"{name}_cell")
    def step(input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
        state = _as_state(hx)
        state = cell(F.linear(input, w_ih, b_ih), F.linear(state[0], w_hh, b_hh), state)
        return state[0] if isinstance(hx, Tensor) else state

    @lowers(name)
    def network(
        input: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        x, directions, finals = input.transpose(0, 1) if batch_first else input, 1 + bidirectional, []
        each = len(params) // (num_layers * directions)
        for layer in range(num_layers):
            x, outputs = F.dropout(x, dropout, train) if layer and dropout else x, []
            for index in range(layer * directions, (layer + 1) * directions):
                state, weights = tuple(part[index] for part in _as_state(hx)), params[index * each :][:each]
                output, state = _sweep(cell, x, state, weights, has_biases, index % directions == 1)
                outputs.append(output)
                finals.append(state)
            x = torch.cat(outputs, -1) if bidirectional else outputs[0]
        return x.transpose(0, 1) if batch_first else x, *[
            torch.stack(parts) for parts in zip(*finals, strict=True)
        ]


_define("lstm", _lstm)
_define("gru", _gru)
_define("rnn_tanh", lambda given, hidden, state: ((given + hidden).tanh(),))
_define("rnn_relu", lambda given, hidden, state: ((given + hidden).relu(),))
define(
    {
        "_pack_padded_sequence": refusing(
            "the shape of a packed sequence depends on its lengths; pad and mask instead"
        )
    }
)
