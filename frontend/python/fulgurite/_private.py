"""Every name of PyTorch's that the package uses and PyTorch does not promise.

A new version of PyTorch needs a look at this file alone. tests/python/test_package.py keeps it so.
"""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._functorch import eager_transforms
from torch._functorch import vmap as vmap_module
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.map import map as map_function
from torch._higher_order_ops.map import map_impl
from torch._higher_order_ops.scan import scan, scan_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch._ops import OpOverload, OpOverloadPacket
from torch.optim.optimizer import _get_value as optimizer_number
from torch.optim.optimizer import _stack_if_compiling as optimizer_list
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


@contextlib.contextmanager
def _without_dispatch_modes() -> Iterator[None]:
    modes = [_C._pop_torch_dispatch_stack(None) for _ in range(dispatch_mode_count())]
    try:
        yield
    finally:
        for mode in reversed(modes):
            push_dispatch_mode(mode)


@contextlib.contextmanager
def plain_dispatch() -> Iterator[None]:
    """As on a new thread, even from inside __torch_dispatch__, where autograd is off."""
    keys, key_set = _C.DispatchKey, _C.DispatchKeySet
    included = key_set(keys.BackendSelect) | key_set(keys.ADInplaceOrView)
    with (
        _without_dispatch_modes(),
        _C.DisableTorchFunction(),
        torch.inference_mode(False),
        _C._ForceDispatchKeyGuard(included, key_set(keys.AutocastCPU)),
    ):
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


class OpFacts(NamedTuple):
    written: list[Any]  # among the arguments
    draws: bool
    generator_place: int  # among the parameters
    sees_autocast: bool  # in the ops that it calls, since autocast has no rule for the op itself
    obstacle: str  # why it is no function of tensors


def facts_of(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> OpFacts:
    schema = op._schema
    names = [each.name for each in schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    written = [
        given.get(each.name) for each in schema.arguments if each.alias_info and each.alias_info.is_write
    ]
    draws, obstacle = torch.Tag.nondeterministic_seeded in op.tags, ""
    if any(each.alias_info and not each.alias_info.is_write for each in schema.returns):
        obstacle = "it gives a view"
    elif torch.Tag.inplace_view in op.tags:
        obstacle = "it changes a tensor's shape"
    elif not all("Tensor" in str(each.type) for each in schema.returns):
        obstacle = "it gives something other than tensors"
    elif not schema.returns and not written:
        obstacle = "it gives nothing"
    elif draws and "generator" not in names:
        obstacle = "it draws random numbers, and takes no generator"
    has_rule = op.namespace == "aten" or _C._dispatch_has_kernel_for_dispatch_key(op.name(), "AutocastCPU")
    return OpFacts(
        written, draws, names.index("generator") if "generator" in names else 0, not has_rule, obstacle
    )


def has_needed_plain_sizes(error: RuntimeError) -> bool:
    """Whether PyTorch's C++ has met a SymInt where it has no code for one."""
    return "symbolic sizes" in str(error) or "only concrete integers" in str(error)


def dims_marked_dynamic(tensor: Tensor) -> dict[int, int]:
    """By `torch._dynamo.mark_dynamic` or `maybe_mark_dynamic`; each with its `max`, or 0."""
    marks = vars(tensor)
    dims = (*marks.get("_dynamo_dynamic_indices", ()), *marks.get("_dynamo_weak_dynamic_indices", ()))
    return dict.fromkeys(dims, 0) | {
        each.dim: each.max or 0 for each in marks.get("_dynamo_dynamic_range", ())
    }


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
DYNAMOS_DATA_GETTER = _C._autograd._get_data_attr  # type: ignore[attr-defined]

# Later versions assign `.data` by one op. Earlier ones call `set_`, and then a local function of this name.
DYNAMOS_DATA_SETTER = getattr(torch.ops.aten, "shallow_copy_data_", None)
DYNAMOS_VERSION_SETBACK = "_lower_version_count_by_1"


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """With all that it calls. `torch.compiler.disable` would import Dynamo, and add to each call's cost."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def is_in_dual_level() -> bool:
    return bool(forward_mode_globals[forward_mode_level] >= 0)


def is_batched(tensor: Tensor) -> bool:
    return bool(_C._functorch.is_batchedtensor(tensor) or _C._functorch.is_legacy_batchedtensor(tensor))


def dynamo_source() -> types.CodeType | None:
    """The code that Dynamo is compiling."""
    context = torch._guards.TracingContext.try_get()
    return context.traced_code[0] if context and context.traced_code else None


def is_script_method(found: object) -> bool:
    return type(found) is getattr(_C, "ScriptMethod", None)  # later versions have no TorchScript


def reads_sizes_unseen(function: object) -> bool:
    """Whether a call of it can get at a real tensor's sizes without any mode's knowing."""
    is_script = is_script_method(function) or type(function) is getattr(_C, "ScriptFunction", None)
    return is_script or function is DisableFunctions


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
softmax_backward, log_softmax_backward = torch._softmax_backward_data, torch._log_softmax_backward_data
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


# torch.func.

FLAT_VMAP, VJP = (vmap_module, "_flat_vmap"), (eager_transforms, "_vjp_with_argnums")
GRAD_AND_VALUE, JVP = (eager_transforms, "grad_and_value_impl"), (eager_transforms, "_jvp_with_argnums")
chosen_args: Callable[..., Any] = eager_transforms._slice_argnums
with_chosen_args: Callable[..., Any] = eager_transforms._replace_args


def dims_by_result(out_dims: Any, returned: Any, spec: Any) -> list[Any]:
    if isinstance(returned, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        return list(out_dims)
    dims = torch.utils._pytree._broadcast_to_and_flatten(out_dims, spec)
    if dims is None:
        raise ValueError(f"vmap: out_dims={out_dims} does not have the structure of the function's results")
    return dims


# What _patches.py replaces while a function is traced, and what the replacements use.

CAUSAL_MASK_TEST = torch.nn.modules.transformer, "_detect_is_causal_mask"
BATCH_NORM = torch.nn.modules.batchnorm._BatchNorm
MAKE_SUBCLASS = "_make_subclass"
OPTIMIZERS_NUMBER, OPTIMIZERS_LIST = optimizer_number, optimizer_list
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
