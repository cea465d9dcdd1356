"""Tensors that a function makes from nothing but Python's numbers, such as a mask or a table of positions.

They are traced like any other. But if Python asks for their elements, or applies an op that cannot be
compiled, PyTorch can work that out at once, from a log of the calls that made them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fulgurite._private import tree_map_only, untraced


def tensors_in(given: object) -> list[Tensor]:
    if isinstance(given, Tensor):
        return [given]
    items = given.values() if isinstance(given, dict) else given if isinstance(given, list | tuple) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


class Constants:
    def __init__(self) -> None:
        self._values: dict[int, Tensor | None] = {}  # by the traced tensor's id; None until it is asked for
        self._log: list[tuple[Callable[..., Any], Any, Any, list[Tensor]]] = []
        self._done = 0

    def has_all(self, *given: object) -> bool:
        return all(id(tensor) in self._values for tensor in tensors_in(given))

    def note(self, function: Callable[..., Any], args: Any, kwargs: Any, result: object) -> None:
        """Logs a call whose tensors are all constants."""
        if made := tensors_in(result) or tensors_in(args[:1]) * (result is None):
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor, (args, kwargs))  # lists may change
            self._log.append((function, args, kwargs, made))
            for tensor in made:
                self._values.setdefault(id(tensor), None)

    def forget(self) -> None:
        """For after a write of other data, which may be to any of them."""
        self._values, self._log, self._done = {}, [], 0

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(
            Tensor, lambda tensor: self._values.get(id(tensor), tensor), (args, kwargs)
        )
        return function(*args, **kwargs)

    def evaluate(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with untraced():
            for earlier, earlier_args, earlier_kwargs, made in self._log[self._done :]:
                values = tensors_in(self._call(earlier, earlier_args, earlier_kwargs))
                self._values.update(zip(map(id, made), values, strict=False))
                self._done += 1
            return self._call(function, args, kwargs)

    def value(self, tensor: Tensor) -> Tensor | None:
        return self.evaluate(torch.clone, (tensor,), {}) if self.has_all(tensor) else None
