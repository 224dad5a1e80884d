"""The graph that a model runs, and its way from PyTorch to ONNX."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from embed.decode import Preprocessing
from embed.errors import LookalikeError, first_line
from train.models.encoder import Encoder


class Graph(nn.Module):
    """uint8 pixels in and unit-length embeddings out, so that no caller can normalise wrongly."""

    def __init__(
        self,
        encoder: Encoder,
        whitening: nn.Module | None = None,
        cluster_head: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.cluster_head = encoder, cluster_head
        self.metric = whitening or nn.Identity()  # fingerprints hold this name
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        # TensorRT can do nothing with bytes but cast them, so that comes first.
        images = pixels.float().permute(0, 3, 1, 2).contiguous() / 255
        features = self.metric(self.encoder(images))
        scores = [self.cluster_head(features)] if self.cluster_head else []
        return F.normalize(features), *scores

    def fingerprint(self, preprocessing: Preprocessing) -> str:
        """The same for the same weights and pixels, whenever and however they are exported."""
        digest = hashlib.sha256(f"{preprocessing.size} {[*(preprocessing.levels or ())]}".encode())
        digest.update(str(preprocessing.bands or "").encode())
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode() + tensor.numpy().tobytes())
        return digest.hexdigest()[:32]

    def write_onnx(self, file: Path) -> None:
        # Two images, since a dimension of one would be taken for a constant.
        example = torch.zeros(2, self.encoder.size, self.encoder.size, 3, dtype=torch.uint8)
        try:
            with quietly():
                program = torch.onnx.export(
                    self,
                    (example,),
                    input_names=["pixels"],
                    output_names=["embeddings", "scores"][: 2 if self.cluster_head else 1],
                    dynamic_shapes=({0: "batch"},),
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise LookalikeError(f"this backbone cannot be exported to ONNX: {cause}") from error
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths in them
        program.save(file)


def has_external_data(file: Path) -> bool:
    """Weights of over 2 GB lie beside the file."""
    return file.with_suffix(".onnx.data").exists()


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser remark on their own internals; we check what they make."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
