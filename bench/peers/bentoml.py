"""Services as BentoML's guides would have them written."""

from typing import Any

import bentoml
from PIL.Image import Image

_SERVICE: Any = bentoml.service(http={"host": "127.0.0.1"}, traffic={"timeout": 300})  # type: ignore[operator]


@_SERVICE
class Eager:
    def __init__(self) -> None:
        from bench.peers.eager import EagerModel

        self.model = EagerModel("resnet50.tv_in1k")

    @bentoml.api(batchable=True, max_batch_size=8, max_latency_ms=60_000)
    def embed(self, images: list[Image]) -> list[list[float]]:
        embeddings: list[list[float]] = self.model(images).tolist()
        return embeddings


@_SERVICE
class Empty:
    @bentoml.api
    async def search(self, id: str) -> dict[str, str]:
        return {}
