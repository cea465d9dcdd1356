"""Measures decoding with a batch of one, by a model of SmolLM2-135M's shape, in f32, 8 bits and 4 bits.

The weights are random. If `llama-bench` is on the PATH, llama.cpp gets the same ones; that needs `gguf`.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from engines import Bench, measure_machine, settled
from report import table
from safetensors.numpy import save_file

VOCABULARY, WIDTH, HIDDEN, LAYERS = 49152, 576, 1536, 30
HEADS, KEY_HEADS, HEAD_WIDTH = 9, 3, 64
CONTEXT, POSITION, TOKENS = 512, 128, 64

# Each scheme, the bytes that it takes for a weight, and llama.cpp's nearest type.
FORMATS = [("f32", 4, "F32"), ("mxfp8", 1 + 1 / 32, "Q8_0"), ("nvfp4", 1 / 2 + 1 / 16, "Q4_0")]

MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KEY_HEADS * HEAD_WIDTH, WIDTH),
    "attn_v": (KEY_HEADS * HEAD_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}

START = f"""
    x = embedding(token, token_embd)
    filled = measure(position + 1, {CONTEXT})
    angles = position * exp(arange({HEAD_WIDTH // 2}) * {-np.log(1e5) * 2 / HEAD_WIDTH})
    cosines = cos(cat([angles, angles]))
    sines = sin(cat([-angles, angles]))"""

# `@` stands for the layer's prefix.
LAYER = f"""
    h = rms_norm(x, [{WIDTH}], @attn_norm)
    q = reshape(linear(h, @attn_q), [{HEADS}, 1, {HEAD_WIDTH}])
    k = reshape(linear(h, @attn_k), [{KEY_HEADS}, 1, {HEAD_WIDTH}])
    q = q * cosines + roll(q, {HEAD_WIDTH // 2}, 2) * sines
    index_copy_(@keys, 1, position, k * cosines + roll(k, {HEAD_WIDTH // 2}, 2) * sines)
    index_copy_(@values, 1, position, reshape(linear(h, @attn_v), [{KEY_HEADS}, 1, {HEAD_WIDTH}]))
    h = scaled_dot_product_attention(
        q, narrow(@keys, 1, 0, filled), narrow(@values, 1, 0, filled), enable_gqa=True)
    x = x + linear(reshape(h, [1, {WIDTH}]), @attn_output)
    h = rms_norm(x, [{WIDTH}], @ffn_norm)
    x = x + linear(silu(linear(h, @ffn_gate)) * linear(h, @ffn_up), @ffn_down)"""

END = f"""
    return linear(rms_norm(x, [{WIDTH}], output_norm), token_embd)
"""

Arrays = dict[str, np.ndarray]


def make_weights() -> Arrays:
    """By llama.cpp's names."""
    random = np.random.default_rng(0)
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    for layer in range(LAYERS):
        own = MATRICES | {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    return {
        name: 0.02 * random.standard_normal(shape, np.float32) + np.float32(len(shape) == 1)
        for name, shape in shapes.items()
    }


def make_inputs(weights: Arrays) -> Arrays:
    cache = np.full((KEY_HEADS, CONTEXT, HEAD_WIDTH), 0.1, np.float32)
    caches = {f"blk_{layer}_{name}": cache for layer in range(LAYERS) for name in ("keys", "values")}
    renamed = {name.replace(".", "_"): array for name, array in weights.items()}
    return {"token": np.array([1]), "position": np.array([POSITION])} | caches | renamed


def program(inputs: Arrays, scheme: str) -> str:
    def declared(name: str, array: np.ndarray) -> str:
        quantized = f" quantized={scheme}" if array.ndim == 2 and scheme != "f32" else ""
        return f'{name}: "{"f32" if array.dtype == np.float32 else "i64"}{list(array.shape)}{quantized}"'

    parameters = ", ".join(declared(*each) for each in inputs.items())
    layers = "".join(LAYER.replace("@", f"blk_{layer}_") for layer in range(LAYERS))
    return f"def next_token({parameters}):{START}{layers}{END}"


def tokens_a_second(bench: Bench, text: str, threads: int) -> float:
    (bench.folder / "step.fg").write_text(text)
    bench.command("--repeat", TOKENS, "--threads", threads, "--timings", bench.folder / "timings.json")
    return 1 / settled(json.loads((bench.folder / "timings.json").read_text())["call_seconds"])


def write_gguf(path: Path, weights: Arrays, kind: str) -> None:
    import gguf

    writer, stored = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType[kind]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, array in weights.items():
        if array.ndim == 2 and kind != "F32":
            writer.add_tensor(f"{name}.weight", gguf.quantize(array, stored), raw_dtype=stored)
        else:
            writer.add_tensor(f"{name}.weight", array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def peers_tokens_a_second(path: Path, threads: int) -> float:
    """Its tokens are on either side of our one position."""
    settings = {"-m": path, "-t": threads, "-p": 0, "-n": TOKENS, "-d": POSITION - TOKENS // 2, "-r": 1}
    words = [str(word) for setting in settings.items() for word in setting]
    printed = subprocess.check_output(["llama-bench", *words, "-o", "json"], stderr=subprocess.DEVNULL)
    return float(json.loads(printed)[0]["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fulgurite", default="build/fulgurite", help="the executable")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="the best of them counts")
    options = parser.parse_args()
    weights, has_peer, rows = make_weights(), shutil.which("llama-bench"), []
    inputs, count = make_inputs(weights), sum(array.size for array in weights.values())
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench("tokens", Path(scratch), options.fulgurite, "")
        save_file(inputs, bench.folder / "in.safetensors")
        bandwidth = max(measure_machine("bandwidth", options.threads, bench.folder) for _ in range(3))
        for scheme, size, kind in FORMATS:
            ours = theirs = 0.0
            if has_peer:
                write_gguf(bench.folder / "model.gguf", weights, kind)
            for _ in range(options.rounds):
                ours = max(ours, tokens_a_second(bench, program(inputs, scheme), options.threads))
                if has_peer:
                    theirs = max(theirs, peers_tokens_a_second(bench.folder / "model.gguf", options.threads))
            beside = [f"{theirs:.0f} ({kind})", f"{ours / theirs:.2f}"] if has_peer else ["-", "-"]
            rows.append([f"`{scheme}`", f"{ours:.0f}", f"{ours * count * size / bandwidth:.0%}", *beside])
    print(table(["Weights", "Tokens a second", "Share of the bandwidth", "llama.cpp", "Speed-up"], rows))
    print(f"\nThe bandwidth of {options.threads} threads is {bandwidth / 1e9:.0f} GB/s.")


if __name__ == "__main__":
    main()
