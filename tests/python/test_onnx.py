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
    "an empty sequence": """
        g (float[4, 2, n] x, float[1, 9, n] w, float[1, 9, 3] r, float[1, 2, 3] first)
        => (float[] y, float[] h) <int32[2] lengths = {3, 0}> {
            y, h = GRU<hidden_size = 3>(x, w, r, "", lengths, first) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_what_onnx_runtime_does(name: str) -> None:
    model = write_model(GRAPHS[name])
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 1), "--executor", "interpreter")
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 3))


NAMED_GRAPHS = {
    name: graph for name, graph in GRAPHS.items() if name not in ("a branch on a shape", "spectra")
} | {
    "sizes are cast, scaled and compared": """
        g (float[n, 6] x) => (float[] a, float[] b, float[] c, float[] d, int64 e)
        <float scale = {1.5}, float three = {3}, int64 two = {2}, int64 zero = {0}> {
            s = Shape(x)  narrow = Cast<to = 6>(s)  real = Cast<to = 1>(narrow)
            more = Mul(real, scale)  down = Floor(more)  t = Cast<to = 7>(down)  a = ConstantOfShape(t)
            less = Div(real, three)  up = Ceil(less)  u = Cast<to = 7>(up)  b = ConstantOfShape(u)
            odd = Mod(s, two)  is = Equal(odd, zero)  v = Where(is, s, u)  c = ConstantOfShape(v)
            root = Sqrt(less)  d = Add(root, less)  e = ReduceProd<keepdims = 0>(t) }""",
    "slices and pads": """
        g (float[n, 3] x) => (float[] a, float[] b, float[] c, float[] d, int64[] e, float[] f)
        <int64[1] back = {-2}, int64[1] far = {-999}, int64[1] zero = {0}, int64[1] four = {4},
         int64[4] pads = {1, 0, 2, 0}> {
            n = Shape<end = 1>(x)  a = Slice(x, n, far, zero, back)  b = Slice(x, back, four)
            over = Mod(n, four)  short = Sub(four, over)  p = Concat<axis = 0>(zero, zero, short, zero)
            whole = Pad(x, p)  rest = Constant<value_ints = [-1, 4, 3]>()  c = Reshape(whole, rest)
            d = Pad<mode = "edge">(x, pads)  e = Tile(n, four)  f = Trilu(x, short) }""",
    "sizes that are equal only where the model makes sense": """
        g (float[1, 1, n] x, float[1, 1, 2] w) => (float[] y)
        <int64[1] zero = {0}, int64[1] last = {-1}, int64[1] far = {999}> {
            a = Conv<pads = [0, 1], strides = [1]>(x, w)  b = Conv<pads = [1, 1]>(x, w)
            c = Slice(b, zero, last, last)  d = Slice(x, zero, last, last)  e = Slice(x, last, far, last)
            f = Concat<axis = 2>(e, d)  g = Add(a, c)  y = Add(g, f) }""",
    "sizes that depend on data": """
        g (float[n, 3] x) => (int64[] a, float[] b, float[] c) <float zero = {0}, int64[1] second = {1}> {
            m = Greater(x, zero)  a = NonZero(m)  at = Transpose(a)  b = GatherND(x, at)
            sums = ReduceSum<keepdims = 0>(x, second)  rows = Less(sums, zero)
            c = Compress<axis = 0>(x, rows) }""",
    "both branches are kept": """
        g (float[n] x) => (float[] y) <int64 one = {1}> {
            s = Size(x)  c = Equal(s, one)
            y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
                       else_branch = b () => (float[] q) { q = Exp(x) }> }""",
    "images of any size": """
        g (float[1, 2, n, n] x, float[2, 2, 3, 3] w)
        => (float[] a, float[] b, float[] c, float[] d, float[] e)
        <float[4] scales = {1, 1, 2, 1.5}> {
            a = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)  s = Shape(x)
            b = Resize<mode = "linear">(a, "", "", s)  c = Resize(x, "", scales)
            d = ConvTranspose<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)
            e = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
                            ceil_mode = 1>(x) }""",
}


@pytest.mark.parametrize("name", NAMED_GRAPHS)
def test_one_library_serves_all_sizes(name: str) -> None:
    model = write_model(NAMED_GRAPHS[name])
    command("compile", "m.onnx", "-o", "libm.so", "--at-most", "n=7")
    session = onnxruntime.InferenceSession("m.onnx")
    for size in (1, 2, 5, 7):
        inputs = random_inputs(model, size)
        assert_outputs(run("./libm.so", inputs), session.run(None, inputs), f"n = {size}")
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 4), "--at-most", "n=7")


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_gives_all_its_outputs(is_sorted: int) -> None:
    model = write_model(f"""g (float[n, 5] x) => (float[] a, int64[] b, int64[] c, int64[] d) {{
        r = Round(x)  a, b, c, d = Unique<sorted = {is_sorted}>(r) }}""")
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 6))


def test_a_size_is_never_taken_for_another() -> None:
    model = write_model(GRAPHS["a branch on a shape"])
    assert_as_onnx_runtime("m.onnx", random_inputs(model, 3), "--at-most", "n=7")
    with pytest.raises(ValueError, match=":3: the program runs only where"):
        run("m.onnx", random_inputs(model, 1), "--at-most", "n=7")
    write_model("""g (float[n] x) => (float[] y) {
        s = Shape(x)  r = Cast<to = 1>(s)  q = Sqrt(r)  t = Cast<to = 7>(q)  y = ConstantOfShape(t) }""")
    with pytest.raises(ValueError, match=":5: ConstantOfShape: a fixed size is needed here, but `n` is"):
        command("trace", "m.onnx", "--at-most", "n=7")


def test_a_dim_may_be_a_formula_of_others() -> None:
    write_model("""g (float[total] c, float[past] a, float[n] b, float[?] d) => (float[] y, float[] z) {
        all = Concat<axis = 0>(a, b)  y = Mul(all, c)  z = Add(b, d) }""")
    command("compile", "m.onnx", "-o", "libm.so", "--at-most", "past=9,n=4", "--sizes", "total=past+n,d.0=n")
    for past, n in [(0, 4), (9, 1)]:
        inputs = {
            name: torch.randn(size).numpy() for name, size in zip("abcd", [past, n, past + n, n], strict=True)
        }
        assert_outputs(run("./libm.so", inputs), onnxruntime.InferenceSession("m.onnx").run(None, inputs))
    with pytest.raises(ValueError, match=r"total=past\+m needs a number, or a formula"):
        command("trace", "m.onnx", "--at-most", "past=9,n=4", "--sizes", "total=past+m,d.0=n")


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
@pytest.mark.parametrize("bounds", [[], ["--at-most", "batch=4"]])
def test_an_exported_module_has_pytorchs_gradients(
    make: Any, shape: tuple[int, ...], bounds: list[str]
) -> None:
    module, x = make(), torch.randn(3, *shape, requires_grad=True)
    export(module, x[:1])
    y = module(x)
    y.backward(cotangent := torch.randn(y.shape))
    got = run("m.onnx", {"x": x.detach().numpy(), "out0.cotangent": cotangent.numpy()}, "--backward", *bounds)
    assert_outputs(got, [y.detach()])
    for name, tensor in [("x", x), *module.named_parameters()]:
        np.testing.assert_allclose(got[f"{name}.grad"], tensor.grad, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("sizes", ["--sizes batch=1 --train-sizes batch=5", "--at-most batch=8"])
def test_a_library_trains_as_pytorch_does_and_onnx_runtime_runs_the_result(sizes: str) -> None:
    module, x, target = convolutional(), torch.randn(5, 2, 6, 6), torch.randint(3, (5,))
    export(module, x)
    training = ["--loss", "cross_entropy", "--train", "0.*,/6/*", "--optimizer", "adamw", "--rate", "0.01"]
    command("compile", "m.onnx", "-o", "libnet.so", *sizes.split(), *training)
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


def test_weights_that_an_exporter_may_have_merged_get_a_warning() -> None:
    write_model("""
        g (float[n, 2] x) => (float[] y) <float[2] first = {1, 1}, float[2] shift = {1, 2}> {
            second = Identity(first)  a = Mul(x, first)  b = Add(a, shift)
            c = Mul(b, second)  y = Add(c, shift) }""")
    words = "compile m.onnx -o libm.so --sizes n=1 --loss mse_loss --train second,shift"
    done = subprocess.run([COMMAND, *words.split()], capture_output=True, text=True, check=True)
    assert done.stderr.endswith("learn as one: first\n")


def test_a_condition_on_a_size_is_told_plainly() -> None:
    write_model("""
        g (float[n] x) => (float[] y) <int64 three = {3}> {
            count = Size(x)  is_short = Less(count, three)
            y = If<then_branch = a () => (float[] twice) { twice = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[] once) { once = Identity(x) }>(is_short) }""")
    with pytest.raises(ValueError, match=r"runs only where n >= 3\b"):
        run("m.onnx", {"x": np.ones(2, np.float32)}, "--at-most", "n=5")
