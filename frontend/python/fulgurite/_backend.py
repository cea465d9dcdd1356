"""The backend of torch.compile. Dynamo's graph is one compiled function, until tracing meets a node that
cannot be compiled. The graph is then cut around that node, which PyTorch runs."""

import itertools
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fulgurite import _private
from fulgurite._constants import tensors_in
from fulgurite._function import Function
from fulgurite._native import TraceError
from fulgurite._proxy import Location, describe
from fulgurite._sizes.named import could_be_size, tensor_of_size
from fulgurite._sizes.naming import Declared
from fulgurite._tracer import current

Values = dict[Node, Any]


def _location(node: Node) -> Location:
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    theirs = [line for line in lines if not line[0].startswith(torch.__path__[0])] or lines
    return (theirs[-1][0], int(theirs[-1][1])) if theirs else (None, 0)


def _evaluate(graph: GraphModule, node: Node, values: Values) -> None:
    args: Any = map_arg(node.args, values.__getitem__)
    kwargs: Any = map_arg(node.kwargs, values.__getitem__)
    target: Any = node.target
    if node.op == "get_attr":
        values[node] = operator.attrgetter(target)(graph)
    elif node.op == "call_method":
        values[node] = getattr(args[0], target)(*args[1:], **kwargs)
    else:
        values[node] = (graph.get_submodule(target) if node.op == "call_module" else target)(*args, **kwargs)


def _assign_data(tensor: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    tensor.data = data
    return tensor


def _restore_data(module: GraphModule) -> None:
    """Dynamo reads and assigns `.data` by calls of its own. The tracer must see both as they were written,
    since a backward reads the new elements."""
    for node in list(module.graph.nodes):
        if node.target is _private.DYNAMOS_DATA_GETTER:
            node.target, node.args = getattr, (*node.args, "data")
        elif node.target is _private.DYNAMOS_DATA_SETTER:
            node.target = _assign_data
        elif getattr(node.target, "__name__", "") == _private.DYNAMOS_VERSION_SETBACK:
            (assignment,) = node.all_input_nodes
            assignment.target = _assign_data
            module.graph.erase_node(node)
    module.recompile()


def _unwraps_number(node: Node) -> bool:
    """Dynamo passes a float that varies as a tensor."""
    source = node.target == "item" and node.all_input_nodes[0].meta.get("grapharg")
    return bool(source and source.pass_arg_as_tensor)


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _named_dims(node: Node) -> dict[int, str]:
    """Dynamo's symbols. An int is passed as a tensor's length."""
    example = _example(node)
    sizes = example.shape if isinstance(example, torch.Tensor) else [example]
    names = {dim: str(size) for dim, size in enumerate(sizes) if isinstance(size, torch.SymInt)}
    return {dim: name for dim, name in names.items() if name.isidentifier()}


def _switches_mode(node: Node) -> bool:
    """Whether a node has nothing to do with tensors, as those that enter and leave autocast."""
    examples = [_example(each) for each in (node, *node.all_input_nodes)]
    return node.op == "call_function" and examples[0] is None and not tensors_in(examples)


class _Refused(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


class _Piece:
    """Consecutive nodes as one compiled function."""

    def __init__(self, graph: GraphModule, nodes: list[Node]) -> None:
        self.graph, self.nodes, inside = graph, nodes, set(nodes)
        self.inputs = list(
            {used: None for node in nodes for used in node.all_input_nodes if used not in inside}
        )
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self._sizes = [node for node in self.inputs if isinstance(_example(node), torch.SymInt)]
        names = {f"argument{place}": _named_dims(node) for place, node in enumerate(self.inputs)}
        self.compiled = Function(self.forward, closed=True, declared=Declared(names, {}))

    def forward(self, *args: Any) -> list[Any]:
        values = dict(zip(self.inputs, args, strict=True))
        values |= {
            node: values[node].shape[0] for node in self._sizes if isinstance(values[node], torch.Tensor)
        }
        for place, node in enumerate(self.nodes):
            current().location = _location(node)
            try:
                _evaluate(self.graph, node, values)
            except Exception as error:  # Dynamo has run the node, so whatever is wrong is ours
                for later in filter(_switches_mode, self.nodes[place + 1 :]):  # to leave the open modes
                    if all(used in values for used in later.all_input_nodes):
                        _evaluate(self.graph, later, values)
                raise _Refused(node) from error
        return [values[node] for node in self.outputs]

    def run(self, values: Values) -> None:
        sizes = {node: tensor_of_size(values[node]) for node in self._sizes if could_be_size(values[node])}
        results = self.compiled(*[sizes.get(node, values[node]) for node in self.inputs])
        values.update(zip(self.outputs, results, strict=True))


class _Graph:
    def __init__(self, graph: GraphModule, warn: Callable[[Node], None]) -> None:
        self.graph, self.warn = graph, warn
        *nodes, self.output = graph.graph.nodes
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        first = [node for node in nodes if node.op == "get_attr" or _unwraps_number(node)]
        rest = [node for node in nodes if node.op != "placeholder" and node not in first]
        self.steps: list[_Piece | Node] = [*first, *self._cut(rest, lambda node: False)]

    def _cut(self, nodes: list[Node], is_eager: Callable[[Node], bool]) -> Iterator[_Piece | Node]:
        for eager, group in itertools.groupby(nodes, is_eager):
            run = list(group)
            yield from run if eager else [_Piece(self.graph, run)]

    def _attempt(self, piece: _Piece, values: Values) -> list[_Piece | Node] | None:
        """Runs a piece, or gives the steps that must replace it."""
        try:
            piece.run(values)
        except _Refused as refusal:
            refused = refusal.node
            self.warn(refused)
            return list(self._cut(piece.nodes, lambda node: node is refused or _switches_mode(node)))
        except TraceError:  # no one node is at fault: the piece is inside a vmap, say
            self.warn(piece.nodes[0])
            return list(piece.nodes)
        return None

    def __call__(self, *args: Any) -> Any:
        values, steps, place = dict(zip(self.inputs, args, strict=True)), self.steps, 0
        while place < len(steps):
            step = steps[place]
            if isinstance(step, Node):
                _evaluate(self.graph, step, values)
            elif instead := self._attempt(step, values):
                self.steps = steps = [*steps[:place], *instead, *steps[place + 1 :]]
                continue
            place += 1
        return map_arg(self.output.args[0], values.__getitem__)


class _Backend:
    __name__ = "fulgurite"

    def __init__(self) -> None:
        self._warned: set[tuple[object, str]] = set()

    def __call__(
        self, graph: GraphModule, example_inputs: list[Any], *, mode: str | None = None, options: Any = None
    ) -> Callable[..., Any]:
        """`mode` and `options` tune Inductor, and change no result, so a program that gives them runs here as
        it is."""
        source = _private.dynamo_source() or graph

        def warn(node: Node) -> None:
            name = getattr(node.target, "__name__", str(node.target))
            if (source, name) not in self._warned:
                self._warned.add((source, name))
                warnings.warn(
                    f"{describe(_location(node))}: fulgurite cannot compile `{name}`, so it runs in PyTorch",
                    stacklevel=1,
                )

        for module in graph.modules():
            if isinstance(module, GraphModule):
                _restore_data(module)
        return _Graph(graph, warn)

    def reset(self) -> None:
        """torch.compiler.reset calls this."""
        self._warned.clear()


backend = _Backend()
