"""Every name of PyTorch's that the package uses and PyTorch does not promise.

A new version of PyTorch needs a look at this file alone. tests/python/test_package.py keeps it so.
"""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.map import map as map_function
from torch._higher_order_ops.map import map_impl
from torch._higher_order_ops.scan import scan, scan_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

__all__ = [
    "OpOverload",
    "OpOverloadPacket",
    "TorchDispatchMode",
    "decomposition_table",
    "tree_flatten",
    "tree_map_only",
    "tree_unflatten",
]

_C: Any = torch._C

# Modes and subclasses.

DisableFunctions = _C.DisableTorchFunction
DisableSubclassFunctions = _C.DisableTorchFunctionSubclass
EnableFunctions = _C._EnableTorchFunction
are_subclasses_enabled = _C._is_torch_function_enabled
PreserveDispatchKeys = _C._PreserveDispatchKeyGuard
no_torch_function = _C._disabled_torch_function_impl
function_modes = torch.overrides._get_current_function_mode_stack
function_mode_count = _C._len_torch_function_stack
push_function_mode, pop_function_mode = _C._push_on_torch_function_stack, _C._pop_torch_function_stack
dispatch_mode_count = _C._len_torch_dispatch_stack
push_dispatch_mode = _C._push_on_torch_dispatch_stack
is_parameter_mark = "_is_param"  # how nn.Parameter marks a tensor of a subclass


def pop_dispatch_mode() -> None:
    _C._pop_torch_dispatch_stack(None)


def has_users_dispatch_mode() -> bool:
    """Above ours. Those of a checkpoint only choose what to keep, which is the compiler's choice."""
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()[1:]
    return any(type(mode).__module__ != "torch.utils.checkpoint" for mode in modes)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
        yield


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import all of Dynamo


def empty_wrapper(cls: type, sizes: list[int], dtype: torch.dtype, device: torch.device) -> Any:
    """A tensor of a subclass, with no memory."""
    with _C.DisableTorchFunction():
        return Tensor._make_wrapper_subclass(cls, sizes, dtype=dtype, device=device)  # type: ignore[type-var]


def has_own_dispatch(cls: Any) -> bool:
    return cls.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl


def qualified_name(op: OpOverload | OpOverloadPacket) -> str:
    return str((op.overloadpacket if isinstance(op, OpOverload) else op)._qualified_op_name)


def has_reached_for_elements(error: RuntimeError) -> bool:
    """Whether PyTorch's C++ has tried to read a tensor that has no memory."""
    return "is not allocated" in str(error)


# What may be going on around a call.

is_under_functorch = _C._are_functorch_transforms_active
is_any_autocast_enabled = _C._is_any_autocast_enabled
is_jit_tracing = _C._is_tracing
forward_mode_globals, forward_mode_level = vars(torch.autograd.forward_ad), "_current_level"
LOGGING_MODULE = "torch._logging"
set_dynamo_callback = _C._dynamo.eval_frame.set_eval_frame


def dynamo_source() -> types.CodeType | None:
    """The code that Dynamo is compiling."""
    context = torch._guards.TracingContext.try_get()
    return context.traced_code[0] if context and context.traced_code else None


def is_script_method(found: object) -> bool:
    return type(found) is getattr(_C, "ScriptMethod", None)  # later versions have no TorchScript


def script_state(module: Any) -> str:
    """All that a TorchScript module holds, as text. Tensors count by their identity."""
    with untraced():
        members = _C._jit_debug_module_iterators(module)["named_attributes_r"]
    plain = [(name, each) for name, each in members if not isinstance(each, _C.ScriptObject)]
    return repr(tree_map_only(Tensor, id, plain))


# Autograd.

is_forward_grad_enabled = _C._is_fwd_grad_enabled
forward_grad_mode = torch.autograd.forward_ad._set_fwd_grad_enabled
set_forward_grad = _C._set_fwd_grad_enabled
increment_versions = _C._increment_version
keeps_graph = _C._autograd._get_current_graph_task_keep_graph
graph_task_id = _C._current_graph_task_id
failing_node = _C._functions.DelayedError
HOOKS, POST_ACCUMULATE_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


def version_of(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def is_zero_tensor(tensor: Tensor) -> bool:
    """Whether it is the zeros that some of PyTorch's derivatives give, which have no memory."""
    return bool(tensor._is_zerotensor())


def saved_tensor(ctx: Any, index: int) -> Tensor:
    """One of `ctx.saved_tensors`, with no check that the others are unchanged."""
    found: Tensor = ctx._raw_saved_tensors[index].unpack()
    return found


def saved_tensor_hooks() -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    hooks: Any = _C._autograd._top_saved_tensors_default_hooks(True)
    return tuple(hooks) if hooks else None


def function_of(ctx: Any) -> Any:
    return ctx._forward_cls


def has_setup_context(function: Any) -> bool:
    return bool(torch.autograd.function._is_setup_context_defined(function.setup_context))


def backward_targets() -> tuple[Any, ...] | None:
    """The tensors whose gradients the running backward was asked for, or None if that cannot be told. A plain
    `backward()` asks for none."""
    if torch.autograd._is_checkpoint_valid():
        return ()
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code is not torch.autograd.graph._engine_run_backward.__code__:
        frame = frame.f_back
    return tuple(frame.f_locals["args"][3]) if frame else None


# What _patches.py replaces while a function is traced, and what the replacements use.

CAUSAL_MASK_TEST = torch.nn.modules.transformer, "_detect_is_causal_mask"
BATCH_NORM = torch.nn.modules.batchnorm._BatchNorm
MAKE_SUBCLASS = "_make_subclass"
GATHER_GROUP = "_init_group"

# Each loop or branch: the function that users call, and the operator that Dynamo makes of it.
COND, WHILE_LOOP = (torch.cond, cond_op), (torch.while_loop, while_loop_op)
SCAN, MAP, ASSOCIATIVE_SCAN = (
    (scan, scan_op),
    (map_function, map_impl),
    (associative_scan, associative_scan_op),
)


def check_batch_norm_input(layer: Any, input: Tensor) -> None:
    layer._check_input_dim(input)


def is_gathering_for_own_step() -> bool:
    """Whether the optimizer's step that is gathering a group is PyTorch's, rather than a subclass's."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and frame.f_globals["__name__"].startswith("fulgurite."):
        frame = frame.f_back
    return bool(frame and frame.f_globals["__name__"].startswith("torch.optim."))


def has_communication_hook(parallel: Any) -> bool:
    return bool(parallel._comm_hooks)


def compiling_code(is_tracing: Callable[[], bool]) -> types.CodeType:
    """New code for torch.compiler.is_compiling, which libraries may have imported by name. PyTorch's own flag
    would make it true on every thread."""
    namespace = vars(torch.compiler)
    original = types.FunctionType(torch.compiler.is_compiling.__code__, namespace)
    namespace["_is_compiling_with_fulgurite"] = lambda: is_tracing() or original()
    code: types.CodeType = eval("lambda: _is_compiling_with_fulgurite()").__code__
    return code
