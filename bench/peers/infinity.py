"""infinity, serving a timm model on a port.

It takes only models with a text tower, so this one is dressed as such. Its server, queues and
batching are as shipped.
"""

import os
import sys
from tempfile import TemporaryDirectory
from typing import Any, Self

os.environ["DO_NOT_TRACK"] = "1"  # it would report its use otherwise

import timm
import torch
import transformers
import uvicorn
from infinity_emb import EngineArgs, create_server
from infinity_emb.transformer.vision import torch_vision

backbone, port = sys.argv[1], int(sys.argv[2])
network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))


class Model:
    config, device, dtype = None, "cpu", torch.float32
    get_text_features = None

    @classmethod
    def from_pretrained(cls, **_: object) -> Self:
        return cls()

    def get_image_features(self, pixel_values: torch.Tensor) -> Any:
        return network(pixel_values)

    def __call__(self, images: Any = None, text: Any = None, **_: object) -> dict[str, Any]:
        """As the processor."""
        if images is None:
            return {"input_ids": [[0]] * len(text)}
        return {"pixel_values": torch.stack([transform(image.convert("RGB")) for image in images])}


torch_vision.AutoModel = torch_vision.AutoProcessor = Model
with TemporaryDirectory() as folder:
    transformers.CLIPConfig(architectures=["CLIPModel"]).save_pretrained(folder)
    engine = EngineArgs(
        model_name_or_path=folder, batch_size=8, model_warmup=False, bettertransformer=False
    )
    server = create_server(engine_args_list=[engine])
    uvicorn.run(server, host="127.0.0.1", port=port, log_level="warning")
