"""Times unchanged models from PyTorch's libraries: eager, torch.compile and fulgurite.jit, side by side. It
needs transformers, peft, timm, diffusers and torch_geometric.

A job is a whole training step with AdamW, on random weights and one shape of batch. `epoch`, `generate`
and `sampled` are whole runs instead, compiles included, in which the shapes change from call to call.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from engines import PEER_ALLOCATOR, PEERS
from report import table
from torch import Tensor, nn

Job = tuple[
    nn.Module, Callable[[Any], Tensor]
]  # a model, and its loss given the model or a compiled form of it
Wrap = Callable[[Any], Any]


def classifier(name: str, batch: int, side: int, **settings: object) -> Job:
    import timm

    x, y = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
    return timm.create_model(name, num_classes=10, **settings), lambda model: F.cross_entropy(model(x), y)


def minilm() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    return BertForSequenceClassification(
        BertConfig(
            hidden_size=384,
            num_hidden_layers=6,
            num_attention_heads=12,
            intermediate_size=1536,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
        )
    )


def smollm(layers: int) -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(
        LlamaConfig(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=layers,
            num_attention_heads=9,
            num_key_value_heads=3,
            tie_word_embeddings=True,
            eos_token_id=None,
            pad_token_id=0,
        )
    )


def sentences(batch: int, length: int) -> dict[str, Tensor]:
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
    return {
        "input_ids": torch.randint(1000, (batch, length)),
        "attention_mask": mask.long(),
        "labels": torch.randint(2, (batch,)),
    }


def bert(batch: int = 16, length: int = 48) -> Job:
    data = sentences(batch, length)
    return minilm(), lambda model: model(**data).loss


def lora(batch: int = 2, length: int = 96, layers: int = 8) -> Job:
    from peft import LoraConfig, get_peft_model

    tokens = torch.randint(49152, (batch, length))
    adapted = get_peft_model(smollm(layers), LoraConfig(r=8, target_modules="all-linear"))
    return adapted, lambda model: model(input_ids=tokens, labels=tokens, use_cache=False).loss


def unet(batch: int = 4, side: int = 32) -> Job:
    from diffusers import UNet2DModel

    x, noise, times = (
        torch.randn(batch, 3, side, side),
        torch.randn(batch, 3, side, side),
        torch.randint(1000, (batch,)),
    )
    network = UNet2DModel(
        block_out_channels=(32, 64, 96),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
    )
    return network, lambda model: F.mse_loss(model(x, times).sample, noise)


def graph(nodes: int = 5000, edges: int = 60000) -> Job:
    from torch_geometric.nn import GraphSAGE

    x, y, links = torch.randn(nodes, 64), torch.randint(7, (nodes,)), torch.randint(nodes, (2, edges))
    return GraphSAGE(64, 128, 3, 7), lambda model: F.cross_entropy(model(x, links), y)


class Recommender(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, 32) for _ in range(8))
        self.head = nn.Sequential(nn.Linear(8 * 32 + 64, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, ids: Tensor) -> Tensor:
        fields = torch.stack([table(ids[i]) for i, table in enumerate(self.tables)], 1)
        return self.head(torch.cat([fields.flatten(1), (fields @ fields.mT).flatten(1)], 1))


def recommender(batch: int = 1024, rows: int = 20000) -> Job:
    ids, clicks = torch.randint(rows, (8, batch, 4)), torch.rand(batch, 1).round()
    return Recommender(rows), lambda model: F.binary_cross_entropy_with_logits(model(ids), clicks)


def tagger(batch: int = 16, length: int = 200) -> Job:
    x, y = torch.randn(length, batch, 64), torch.randn(length, batch, 256)
    return nn.LSTM(64, 128, 2, bidirectional=True), lambda model: F.mse_loss(model(x)[0], y)


class Spectral(nn.Module):
    """A layer of a Fourier neural operator."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width, modes, modes, dtype=torch.cfloat) / width)
        self.local, self.modes = nn.Conv2d(width, width, 1), modes

    def forward(self, x: Tensor) -> Tensor:
        low = torch.fft.rfft2(x)[..., : self.modes, : self.modes]
        return F.gelu(
            torch.fft.irfft2(torch.einsum("bixy,ioxy->boxy", low, self.weight), x.shape[-2:]) + self.local(x)
        )


def fourier(batch: int = 8, side: int = 64) -> Job:
    x, y = torch.randn(batch, 3, side, side), torch.randn(batch, 1, side, side)
    layers = [nn.Conv2d(3, 32, 1), *(Spectral(32, 12) for _ in range(4)), nn.Conv2d(32, 1, 1)]
    return nn.Sequential(*layers), lambda model: F.mse_loss(model(x), y)


STEPS: dict[str, Callable[..., Job]] = {
    "resnet": lambda batch=16, side=64: classifier("resnet18", batch, side),
    "mobilenet": lambda batch=16, side=96: classifier("mobilenetv3_small_100", batch, side),
    "convnext": lambda batch=8, side=96: classifier("convnext_atto", batch, side),
    "vit": lambda batch=8, side=112: classifier("vit_tiny_patch16_224", batch, side, img_size=side),
    **{job.__name__: job for job in (bert, lora, unet, graph, recommender, tagger, fourier)},
}


def trainer(
    model: nn.Module, loss_of: Callable[..., Tensor], engine: str, whole: Wrap
) -> Callable[..., Tensor]:
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad],
        1e-4,
        fused=not any(p.is_complex() for p in model.parameters()),
    )
    forward = torch.compile(model) if engine == "inductor" else model

    def step(*batch: object) -> Tensor:
        loss = loss_of(forward, *batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return whole(step)


def timed(calls: list[Callable[[], Tensor]]) -> tuple[list[float], list[float]]:
    seconds, values = [], []
    for call in calls:
        start = time.perf_counter()
        values.append(call().item())
        seconds.append(time.perf_counter() - start)
    return seconds, values


def epoch(engine: str, whole: Wrap, steps: int = 120, longest: int = 64) -> dict[str, Any]:
    """BERT on batches that are padded to their longest sentence, the last of them short."""
    step = trainer(minilm(), lambda model, data: model(**data).loss, engine, whole)
    sizes = [(16 if i < steps - 1 else 5, int(torch.randint(12, longest, ()))) for i in range(steps)]
    seconds, losses = timed([functools.partial(step, sentences(*size)) for size in sizes])
    return {"first": seconds[0], "time": sum(seconds), "values": losses[:8]}


def generate(engine: str, whole: Wrap, tokens: int = 256, layers: int = 30) -> dict[str, Any]:
    """Greedy decoding of four prompts through `transformers`' own loop and growing cache."""
    model = smollm(layers).eval()
    model.forward = torch.compile(model.forward) if engine == "inductor" else whole(model.forward)
    prompts = [torch.randint(1, 49152, (1, length)) for length in (9, 33, 20, 61)]

    def fourth_new_token(prompt: Tensor) -> Tensor:
        return model.generate(prompt, max_new_tokens=tokens // 4)[0, prompt.size(1) + 3]

    seconds, chosen = timed([functools.partial(fourth_new_token, prompt) for prompt in prompts])
    return {"first": seconds[0], "time": sum(seconds), "values": chosen}


def sampled(engine: str, whole: Wrap, steps: int = 300) -> dict[str, Any]:
    """A graph network on sampled subgraphs, no two of one size."""
    from torch_geometric.nn import GraphSAGE

    step = trainer(
        GraphSAGE(64, 128, 3, 7),
        lambda model, x, links, y: F.cross_entropy(model(x, links), y),
        engine,
        whole,
    )
    sizes = [(int(torch.randint(1500, 3000, ())), int(torch.randint(10000, 25000, ()))) for _ in range(steps)]
    batches = [(torch.randn(n, 64), torch.randint(n, (2, e)), torch.randint(7, (n,))) for n, e in sizes]
    seconds, losses = timed([functools.partial(step, *batch) for batch in batches])
    return {"first": seconds[0], "time": sum(seconds), "values": losses[:8]}


RUNS = {job.__name__: job for job in (epoch, generate, sampled)}


def child(engine: str, spec: str) -> dict[str, Any]:
    name, _, listed = spec.partition(":")
    sizes = {key: int(value) for key, value in (pair.split("=") for pair in listed.split(",") if pair)}
    whole: Wrap = __import__("fulgurite").jit if engine == "fulgurite" else lambda function: function
    torch.manual_seed(0)
    if name in RUNS:
        return RUNS[name](engine, whole, **sizes)
    seconds, losses = timed([trainer(*STEPS[name](**sizes), engine, whole)] * 12)
    return {"first": seconds[0], "time": statistics.median(seconds[3:]), "values": losses[:3]}


def measure(engine: str, spec: str) -> dict[str, Any]:
    """In a process of its own, with empty caches."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"FULGURITE_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        settings |= {} if engine == "fulgurite" else PEER_ALLOCATOR
        command = [sys.executable, __file__, spec, "--child", engine]
        printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    return dict(json.loads(printed.splitlines()[-1]))


def compare(spec: str, peers: list[str], rounds: int) -> tuple[list[str], float]:
    """A row of the table, and the speed-up over the fastest peer."""
    turns = [{engine: measure(engine, spec) for engine in (*peers, "fulgurite")} for _ in range(rounds)]
    runs = {engine: min((turn[engine] for turn in turns), key=lambda run: run["time"]) for engine in turns[0]}
    torch.testing.assert_close(runs["fulgurite"]["values"], runs["eager"]["values"], rtol=0.02, atol=0)
    ratio = min(runs[peer]["time"] for peer in peers) / runs["fulgurite"]["time"]
    is_whole = spec.partition(":")[0] in RUNS
    times = [f"{run['time']:.1f}" if is_whole else f"{run['time'] * 1e3:.0f}" for run in runs.values()]
    return [spec, *times, f"{ratio:.2f}", *[f"{runs['fulgurite']['first']:.1f}"] * (not is_whole)], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=list(STEPS), help=f"NAME[:size=N,...], of {', '.join([*STEPS, *RUNS])}"
    )
    parser.add_argument(
        "--inductor", action="store_true", help="add torch.compile, whose compiles take minutes"
    )
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(child(options.child, options.jobs[0])))
        return
    peers = ["eager", *["inductor"] * options.inductor]
    for title, kinds, more in (("Step, ms", STEPS, ["First step, s"]), ("Whole run, s", RUNS, [])):
        if found := [
            compare(spec, peers, options.rounds) for spec in options.jobs if spec.partition(":")[0] in kinds
        ]:
            print(
                table(
                    [title, *map(PEERS.__getitem__, peers), "fulgurite.jit", "Speed-up", *more],
                    [row for row, _ in found],
                )
            )
            mean = statistics.geometric_mean(ratio for _, ratio in found)
            ends = [f"{ratio:.2f} on `{row[0]}`" for row, ratio in sorted(found, key=lambda each: each[1])]
            peer = "the faster peer" if options.inductor else "eager PyTorch"
            subject = "A step" if kinds is STEPS else "A whole run on changing sizes, compiles included,"
            print(f"\n{subject} is **{mean:.2f} times as fast** as in {peer}: from {ends[0]} to {ends[-1]}.")


if __name__ == "__main__":
    main()
