"""The backend of torch.compile. Dynamo's graph is one compiled function, until tracing meets a node that
cannot be compiled. The graph is then cut around that node, which PyTorch runs."""

import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fulgurite._function import Function
from fulgurite._native import TraceError
from fulgurite._tracer import Location, current, describe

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


def _is_bookkeeping(node: Node) -> bool:
    """Whether PyTorch may run a node with no warning: it switches autocast, or unwraps a number."""
    if node.target == "item":
        source = node.all_input_nodes[0].meta.get("grapharg")
        return bool(source and source.pass_arg_as_tensor)
    return getattr(node.target, "__name__", "") in ("_enter_autocast", "_exit_autocast")


class _Refused(Exception):
    def __init__(self, place: int, error: TraceError) -> None:
        self.place, self.error = place, error


class _Piece:
    """Consecutive nodes as one compiled function."""

    def __init__(self, graph: GraphModule, nodes: list[Node]) -> None:
        self.graph, self.nodes, inside = graph, nodes, set(nodes)
        self.inputs = list(
            {used: None for node in nodes for used in node.all_input_nodes if used not in inside}
        )
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self.compiled = Function(self.forward, closed=True)

    def forward(self, *args: Any) -> list[Any]:
        values = dict(zip(self.inputs, args, strict=True))
        for place, node in enumerate(self.nodes):
            current().location = _location(node)
            try:
                _evaluate(self.graph, node, values)
            except TraceError as error:
                raise _Refused(place, error) from None
        return [values[node] for node in self.outputs]

    def run(self, values: Values) -> None:
        values.update(zip(self.outputs, self.compiled(*[values[node] for node in self.inputs]), strict=True))


class _Graph:
    def __init__(self, graph: GraphModule, warn: Callable[[Node, TraceError], None]) -> None:
        self.graph, self.warn = graph, warn
        *nodes, self.output = graph.graph.nodes
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        first = [
            node
            for node in nodes
            if node.op == "get_attr" or (node.target == "item" and _is_bookkeeping(node))
        ]
        rest = [node for node in nodes if node.op != "placeholder" and node not in first]
        self.steps: list[_Piece | Node] = [*first, *self._pieces(rest)]

    def _pieces(self, nodes: list[Node]) -> list[_Piece | Node]:
        return [_Piece(self.graph, nodes)] if nodes else []

    def _cut(self, nodes: list[Node], refused: Node) -> list[_Piece | Node]:
        steps: list[_Piece | Node] = []
        start = 0
        for place, node in enumerate(nodes):
            if node is refused or _is_bookkeeping(node):
                steps += [*self._pieces(nodes[start:place]), node]
                start = place + 1
        return steps + self._pieces(nodes[start:])

    def __call__(self, *args: Any) -> Any:
        values, steps, place = dict(zip(self.inputs, args, strict=True)), self.steps, 0
        while place < len(steps):
            step = steps[place]
            try:
                step.run(values) if isinstance(step, _Piece) else _evaluate(self.graph, step, values)
                place += 1
            except _Refused as refusal:
                assert isinstance(step, _Piece)
                node = step.nodes[refusal.place]
                self.steps = steps = [*steps[:place], *self._cut(step.nodes, node), *steps[place + 1 :]]
                self.warn(node, refusal.error)
        return map_arg(self.output.args[0], values.__getitem__)


class _Backend:
    __name__ = "fulgurite"

    def __init__(self) -> None:
        self._warned: set[tuple[object, str]] = set()

    def __call__(self, graph: GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
        """Sizes that Dynamo leaves symbolic arrive as ints, and each new value of them is traced."""
        context = torch._guards.TracingContext.try_get()
        source = context.traced_code[0] if context and context.traced_code else graph

        def warn(node: Node, error: TraceError) -> None:
            name = getattr(error, "op", None) or getattr(node.target, "__name__", str(node.target))
            if (source, name) not in self._warned:
                self._warned.add((source, name))
                warnings.warn(
                    f"{describe(_location(node))}: fulgurite cannot compile `{name}`, so it runs in PyTorch",
                    stacklevel=1,
                )

        return _Graph(graph, warn)

    def reset(self) -> None:
        """torch.compiler.reset calls this."""
        self._warned.clear()


backend = _Backend()
