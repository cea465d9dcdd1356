"""Has PyTorch run an op that the table lacks. To the compiler it is a pure function: it writes to copies of
its operands, and draws from a seed that it is given."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fulgurite import _private
from fulgurite._constants import tensors_in
from fulgurite._foreign import callees
from fulgurite._foreign.callees import Like, in_pytorch
from fulgurite._private import OpOverload, tree_flatten, tree_unflatten
from fulgurite._proxy import Unsupported, describe
from fulgurite._tracer import DTYPES, Tracer

_SEEDS = 2**31


class _Call:
    """One call of an op: from its tensors, and a seed if it draws, to its results and what it writes."""

    def __init__(self, op: OpOverload, args: Any, kwargs: Any, autocast: torch.dtype | None) -> None:
        self.op, self.facts = op, _private.facts_of(op, args, kwargs)
        self.autocast = autocast if self.facts.sees_autocast else None
        leaves, self._spec = tree_flatten((args, kwargs))
        self._places = [place for place, each in enumerate(leaves) if isinstance(each, Tensor)]
        self._leaves = [None if isinstance(each, Tensor) else each for each in leaves]
        written = tensors_in(self.facts.written)
        self.written = [
            at for at, place in enumerate(self._places) if any(leaves[place] is x for x in written)
        ]
        self.facts = self.facts._replace(written=[])  # this outlives the trace

    def run(self, *tensors: Tensor) -> tuple[Any, list[Tensor]]:
        """What the op returns, and the tensors that it was given."""
        given = [x.clone() if at in self.written else x for at, x in enumerate(tensors[: len(self._places)])]
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, given, strict=True):
            leaves[place] = tensor
        args, kwargs = tree_unflatten(leaves, self._spec)
        if self.facts.draws and not tensors[-1].is_meta:
            args = args[: self.facts.generator_place]
            kwargs = kwargs | {"generator": torch.Generator().manual_seed(int(tensors[-1]))}
        with torch.autocast("cpu", self.autocast) if self.autocast else contextlib.nullcontext():
            return self.op(*args, **kwargs), given

    def results(self, returned: Any, given: list[Tensor]) -> list[Tensor]:
        written = [given[at] for at in self.written]
        return [y for y in tensors_in(returned) if not any(y is x for x in written)] + written

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        if self.op.namespace == "aten":
            return self.results(*self.run(*tensors))
        state = torch.get_rng_state()
        made = self.results(*self.run(*tensors))
        if not torch.equal(state, torch.get_rng_state()):  # its backward would see other numbers
            torch.set_rng_state(state)
            raise Unsupported(f"{self.op} draws random numbers")
        return made


def _rehearse(
    tracer: Tracer, call: _Call, operands: list[Tensor], wanted: list[bool]
) -> tuple[Any, list[Tensor]]:
    """Runs the op on meta tensors; or, if its shapes depend on elements, on those of this call."""

    def run(examples: list[Tensor]) -> tuple[Any, list[Tensor]]:
        with in_pytorch(), torch.enable_grad():
            flagged = [x.requires_grad_(flag) for x, flag in zip(examples, wanted, strict=True)]
            return call.run(*flagged)

    with in_pytorch():
        metas = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in operands]
    if operands and not call.autocast:  # which leaves meta tensors alone
        with contextlib.suppress(NotImplementedError, RuntimeError):
            return run(metas)
    examples = [tracer.reader.preview(x) for x in operands]
    try:
        return run(examples)
    except Exception as error:  # the function may catch it, but a later call may not raise it
        raise tracer.reader.give_up(f"gets {error!r} from {call.op}", may_pass=True) from None


def _laid_out_like(tracer: Tracer, result: Any, model: Tensor, has_history: bool) -> Any:
    with in_pytorch():
        order = (
            [*range(model.dim())]
            if model.is_contiguous()
            else sorted(range(model.dim()), key=lambda dim: -model.stride(dim))
        )
    record = tracer.record
    dense = record(
        "contiguous", record("permute", result if has_history else record("detach", result), order)
    )
    return record("clone", record("permute", dense, [order.index(dim) for dim in range(len(order))]))


def apply(tracer: Tracer, op: OpOverload, args: Any, kwargs: Any, autocast: torch.dtype | None) -> Any:
    tracer.sizes.fix((args, kwargs))
    call = _Call(op, args, kwargs, autocast)
    if call.facts.obstacle:
        raise Unsupported(
            f"fulgurite has no {op}, and cannot have PyTorch run it, since {call.facts.obstacle}"
        )
    operands: list[Tensor] = [tracer.lift(x) for x in tensors_in((args, kwargs))]
    targets = [tensors_in((args, kwargs))[at] for at in call.written]
    if call.facts.draws:
        operands.append(tracer.record("randint", 0, _SEEDS, []))
    wanted = [
        (torch.is_grad_enabled() and tracer.state(x).requires_grad) or tracer.transforms.differentiates(x)
        for x in operands
    ]
    returned, given = _rehearse(tracer, call, operands, wanted)
    with in_pytorch():
        models = call.results(returned, given)
        likes, flags = [Like(y.shape, y.dtype) for y in models], [y.requires_grad for y in models]
        if not models or not all(y.dtype in DTYPES and y.layout == torch.strided for y in models):
            raise Unsupported(
                f"fulgurite has no {op}, and can keep only dense tensors of its own dtypes from it"
            )

    made = callees.call(tracer, str(op), call, operands, likes, wanted)
    made = tuple(
        _laid_out_like(tracer, y, model, flag) for y, model, flag in zip(made, models, flags, strict=True)
    )
    tracer.foreign_ops.setdefault(str(op), describe(tracer.where()))
    traced: dict[int, Tensor] = {id(model): y for model, y in zip(models, made, strict=True)}
    for at, target in zip(call.written, targets, strict=True):
        traced[id(given[at])] = tracer.apply("copy_", target, traced[id(given[at])])
    return _private.tree_map_only(Tensor, lambda model: traced[id(model)], returned)


def stand_in_for_results(tracer: Tracer, function: Any, args: Any, kwargs: Any) -> Any:
    """What a call that is refused gives in PyTorch, as constants. A trace with these is not fit to run."""
    with_history = [x for x in tensors_in((args, kwargs)) if tracer.state(x).requires_grad]
    args, kwargs = _private.tree_map_only(Tensor, tracer.reader.preview, (args, kwargs))
    with in_pytorch(), torch.random.fork_rng(devices=[]):
        returned = function(*args, **kwargs)

    def stand_in(result: Tensor) -> Any:
        made = tracer.record("clone", result)
        return tracer.record("tie", made, with_history) if with_history and made.is_floating_point() else made

    return _private.tree_map_only(Tensor, stand_in, returned)
