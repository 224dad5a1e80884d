"""A timm model in eager PyTorch, with timm's own preprocessing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL.Image import Image
from timm.data import create_transform, resolve_model_data_config

from train.exporting.graph import quietly

SIZE = 224


class EagerModel:
    def __init__(self, backbone: str) -> None:
        options: Any = {"img_size": SIZE} if backbone.startswith("vit") else {}
        self.network = timm.create_model(backbone, pretrained=True, num_classes=0, **options).eval()
        config = resolve_model_data_config(self.network) | {"input_size": (3, SIZE, SIZE)}
        self.transform = create_transform(**config)

    @torch.inference_mode()
    def __call__(self, images: Sequence[Image]) -> Any:
        return self.network(self.prepare(images))

    def prepare(self, images: Sequence[Image]) -> torch.Tensor:
        return torch.stack([self.transform(image.convert("RGB")) for image in images])

    def write_onnx(self, file: Path) -> None:
        example, batch = (torch.zeros(2, 3, SIZE, SIZE),), ({0: "batch"},)
        with quietly():
            torch.onnx.export(
                self.network,
                example,
                file,
                dynamic_shapes=batch,
                external_data=False,
                verbose=False,
            )
