"""ONNX models through the command, against ONNX's own tests, ONNX Runtime and PyTorch's gradients."""

import re
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx.backend.test.loader import load_model_tests
from safetensors.numpy import load_file, save_file
from support import COMMAND
from torch import Tensor, nn

Arrays = dict[str, np.ndarray]
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def command(*words: str) -> None:
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    if done.returncode:
        raise ValueError(done.stderr)


def run(path: str, inputs: Arrays, *options: str) -> Arrays:
    save_file(inputs, "in")
    command("run", path, "--inputs", "in", "--outputs", "out", *options)
    return load_file("out")


def assert_outputs(got: Arrays, expected: Sequence[Any], label: str = "") -> None:
    for index, array in enumerate(map(np.asarray, expected)):
        tolerance = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-6}.get(array.dtype.name, 0)
        np.testing.assert_allclose(
            got[f"out{index}"], array, tolerance, tolerance, err_msg=label, strict=True
        )


def assert_as_onnx_runtime(path: str, inputs: Arrays, *options: str) -> None:
    assert_outputs(run(path, inputs, *options), onnxruntime.InferenceSession(path).run(None, inputs))


def run_node_test(test: Any) -> Arrays:
    """Small inputs but the first are made constants, since they may decide a shape."""
    model, inputs = test.model, {}
    for port, given in zip(model.graph.input, test.data_sets[0][0], strict=True):
        if inputs and given.size <= 16:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given), port.name))
        else:
            inputs[port.name] = np.array(given, order="C")
    for opset in model.opset_import:
        opset.version = max(opset.version, 7)
    onnx.save(model, "m.onnx")
    return run("m.onnx", inputs, "--executor", "interpreter")


def test_each_op_passes_a_test_of_onnx_or_is_listed_as_unsupported() -> None:
    dtypes = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}
    random = re.compile("bernoulli|training_dropout|random|ai_onnx_ml")
    passed, refused = set(), set()
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    for test in reversed(tests):  # an op's later tests have more of its options
        op, *others = (node.op_type for node in test.model.graph.node)
        arrays = [x for side in test.data_sets[0] for x in side]
        is_held = all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in dtypes for x in arrays)
        if others or op in passed or not is_held or random.search(test.name):
            continue
        try:
            assert_outputs(run_node_test(test), test.data_sets[0][1], test.name)
            passed.add(op)
        except ValueError:
            refused.add(op)
    assert refused - passed <= set(
        re.findall(r"`(\w+)`", (ROOT / "docs/onnx.md").read_text().split("## Limits")[1])
    )


def write_model(text: str, opset: int = 18) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]> {text}')
    onnx.save(model, "m.onnx")
    return model


def random_inputs(model: onnx.ModelProto, size: int) -> Arrays:
    """Each named dim has that size."""
    shapes = {x.name: [d.dim_value or size for d in x.type.tensor_type.shape.dim] for x in model.graph.input}
    return {name: torch.randn(shape).numpy() for name, shape in shapes.items()}


GRAPHS = {
    "shapes are computed": """
        g (float[n, 6] x) => (float[] y, int64[] r) <int64 zero = {0}, int64 one = {1}> {
            s = Shape(x)  n = Gather(s, zero)  twice = Add(n, n)
            first = Constant<value_ints = [0]>()  rows = Unsqueeze(twice, first)
            rest = Constant<value_ints = [-1]>()  t = Concat<axis = 0>(rows, rest)
            y = Reshape(x, t)  r = Range(one, twice, one) }""",
    "a branch on data": """
        g (float[n] x) => (float[] y) <float zero = {0}> {
            s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
            y = If(c) <then_branch = a () => (float[n] p) { p = Exp(x) },
                       else_branch = b () => (float[n] q) { q = Neg(x) }> }""",
    "a branch on a shape": """
        g (float[n] x) => (float[] y) <int64 one = {1}> {
            s = Size(x)  c = Equal(s, one)
            y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
                       else_branch = b () => (float[] q) { q = Concat<axis = 0>(x, x) }> }""",
    "a counted loop": """
        g (float[n] x) => (float[] y, float[] all) <bool yes = {1}> {
            n = Size(x)
            y, all = Loop(n, yes, x) <body = b (int64 i, bool c, float[n] h)
                => (bool d, float[n] k, float e) { d = Identity(c)  e = Gather(h, i)  k = Add(h, e) }> }""",
    "a loop that ends on data": """
        g (float[n] x) => (float[] y) <bool yes = {1}, float limit = {100}> {
            y = Loop("", yes, x) <body = b (int64 i, bool c, float[n] h) => (bool d, float[n] k) {
                k = Add(h, h)  size = ReduceL1<keepdims = 0>(k)  d = Less(size, limit) }> }""",
    "a loop whose carry grows": """
        g (float[n] x) => (float[] y) <bool yes = {1}, int64 steps = {3}> {
            y = Loop(steps, yes, x) <body = b (int64 i, bool c, float[m] h) => (bool d, float[k] k) {
                d = Identity(c)  s = Sin(h)  k = Concat<axis = 0>(h, s) }> }""",
    "a scan backwards along columns": """
        g (float[2] h, float[2, n] x) => (float[] y, float[] all) {
            y, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], body = b (float[2] a, float[2] v) => (float[2] k, float[2] e) {
                    s = Add(a, v)  k = Tanh(s)  e = Mul(k, v) }> }""",
    "functions with attributes": """
        g (float[n] x) => (float[] y) { a = mine.Outer<slope = 0.5>(x)  y = mine.Leak(a) }
        <domain: "mine", opset_import: ["": 18, "mine": 1]>
        Outer <slope> (x) => (y) { y = mine.Leak<a: float = @slope>(x) }
        <domain: "mine", opset_import: ["": 18]>
        Leak <a: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }""",
    "windows": """
        g (float[n, 4, 7, 6] x, float[4, 2, 3, 2] w) => (float[] a, float[] b, float[] c, float[] d) {
            a = Conv<group = 2, pads = [0, 1, 2, 0], strides = [2, 1]>(x, w)
            b = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w)
            c = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)
            d = MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x) }""",
    "spectra": """
        g (float[n, 12, 1] x) => (float[] a, float[] b, float[] c) <int64 size = {5}, int64 hop = {3}> {
            w = HannWindow(size)  a = STFT(x, hop, w)  b = DFT<axis = 2, inverse = 1>(a, size)
            c = HammingWindow<periodic = 0>(size) }""",
    "sequences of their own lengths": """
        g (float[4, 2, n] x, float[2, 12, n] w, float[2, 12, 3] r, float[2, 9] p)
        => (float[] y, float[] h, float[] c) <int32[2] lengths = {4, 2}> {
            y, h, c = LSTM<hidden_size = 3, direction = "bidirectional">
                (x, w, r, "", lengths, "", "", p) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_what_onnx_runtime_does(name: str) -> None:
    model = write_model(GRAPHS[name])
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 1), "--executor", "interpreter")
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 3))


def test_opset_11_has_its_own_meanings() -> None:
    graph = """g (float[n, 3, 4] x) => (float[] a, float[] b, float[] c, float[] d, float[] e) {
        a = Softmax(x)  s = ReduceSum<axes = [-1]>(x)  b = Squeeze<axes = [2]>(s)
        c = Unsqueeze<axes = [-1, 0]>(x)  d, e = Split<axis = 2, split = [1, 3]>(x) }"""
    assert_as_onnx_runtime("m.onnx", random_inputs(write_model(graph, 11), 2))


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.cells = kind(4, 3, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.cells(x)[0]


def convolutional() -> nn.Module:
    norm = nn.BatchNorm2d(4)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    layers = [nn.Conv2d(2, 4, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 3))


def export(module: nn.Module, x: Tensor) -> None:
    """Unfolded, the weights keep their names and their layouts."""
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "do_constant_folding": False}
        torch.onnx.export(module.eval(), (x,), "m.onnx", dynamo=False, **options)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(convolutional, (2, 6, 6)), (lambda: Recurrent(nn.LSTM), (5, 4)), (lambda: Recurrent(nn.GRU), (5, 4))],
)
def test_an_exported_module_has_pytorchs_gradients(make: Any, shape: tuple[int, ...]) -> None:
    module, x = make(), torch.randn(3, *shape, requires_grad=True)
    export(module, x[:1])
    y = module(x)
    y.backward(cotangent := torch.randn(y.shape))
    got = run("m.onnx", {"x": x.detach().numpy(), "out0.cotangent": cotangent.numpy()}, "--backward")
    assert_outputs(got, [y.detach()])
    for name, tensor in [("x", x), *module.named_parameters()]:
        np.testing.assert_allclose(got[f"{name}.grad"], tensor.grad, 1e-4, 1e-5, err_msg=name)


def test_a_library_trains_as_pytorch_does_and_onnx_runtime_runs_the_result() -> None:
    module, x, target = convolutional(), torch.randn(5, 2, 6, 6), torch.randint(3, (5,))
    export(module, x)
    training = ["--loss", "cross_entropy", "--train", "0.*,/6/*", "--optimizer", "adamw", "--rate", "0.01"]
    command(
        "compile", "m.onnx", "-o", "libnet.so", "--sizes", "batch=1", "--train-sizes", "batch=5", *training
    )
    state = load_file("net.safetensors") | {"x": x.numpy(), "target": target.numpy()}
    run("./libnet.so", state, "--program", "train", "--repeat", "4")
    command("export", "m.onnx", "--weights", "out", "--partial", "-o", "trained.onnx")

    optimizer = torch.optim.AdamW([*module[0].parameters(), *module[6].parameters()], 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        F.cross_entropy(module(x), target).backward()
        optimizer.step()
    onnx.checker.check_model("trained.onnx", full_check=True)
    (y,) = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(y, module(x).detach(), 1e-4, 1e-5)
