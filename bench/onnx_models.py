"""Three ONNX models as a user would be handed them, each with the PyTorch module that it came from.

MiniLM is downloaded (90 MB). The other two have random weights, and are exported here.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

Inputs = dict[str, Tensor]


@dataclass
class Model:
    path: Path
    make_inputs: Callable[[int, int], Inputs]  # for a batch, and a length or an image's side
    length: int  # the usual one
    make_module: Callable[[], nn.Module]


def export(module: nn.Module, inputs: Inputs, open_dims: dict[int, str], path: Path, fold: bool) -> Path:
    """With `fold`, the exporter merges each batch norm into the weights of its convolution."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, open_dims),
            do_constant_folding=fold,
            dynamo=False,
        )
    return path


def minilm(folder: Path, fold: bool) -> Model:
    from huggingface_hub import hf_hub_download

    def make_inputs(batch: int, length: int) -> Inputs:
        mask = (torch.arange(length) < length - torch.arange(batch)[:, None] % length).long()
        tokens = torch.randint(1000, 30000, (batch, length))
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": torch.zeros_like(mask)}

    def make_module() -> nn.Module:
        from transformers import AutoModel

        return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return Model(path, make_inputs, 128, make_module)


def resnet18(folder: Path, fold: bool) -> Model:
    import torchvision

    def make_inputs(batch: int, side: int) -> Inputs:
        return {"x": torch.randn(batch, 3, side, side)}

    module = torchvision.models.resnet18()
    for name, tensor in module.state_dict().items():  # the exporter would keep equal tensors only once
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
    dims = {0: "batch", 2: "side", 3: "side"}
    path = export(module.eval(), make_inputs(2, 32), dims, folder / "resnet18.onnx", fold)
    return Model(path, make_inputs, 224, lambda: module)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(64, 128, num_layers=2, batch_first=True), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def lstm(folder: Path, fold: bool) -> Model:
    def make_inputs(batch: int, length: int) -> Inputs:
        return {"x": torch.randn(batch, length, 64)}

    module = Tagger().eval()
    path = export(module, make_inputs(1, 5), {0: "batch", 1: "length"}, folder / "lstm.onnx", fold)
    return Model(path, make_inputs, 64, lambda: module)


MODELS = {"minilm": minilm, "resnet18": resnet18, "lstm": lstm}
