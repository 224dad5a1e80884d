"""Embeddings, in our own form and in OpenAI's."""

import base64
import io

from fastapi import APIRouter

from embed.decode import Upload
from embed.errors import LookalikeError
from index.local.vectors import to_blob
from index.metadata import Json
from serve.routing import BATCH_THREADS, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route)


@router.post("/embed", response_model=responses.Embeddings)
@in_threads(BATCH_THREADS)
def embed(fields: requests.Embed, state: Served) -> Json:
    """Unit-length embeddings of one or more images."""
    embedder = state.embedder()
    embeddings = embedder.embed(fields.images).embeddings.tolist()
    return {"model": embedder.model.name, "dim": embedder.model.dim, "embeddings": embeddings}


@router.post("/v1/embeddings", response_model=responses.OpenAI)
@in_threads(BATCH_THREADS)
def openai_embeddings(fields: requests.OpenAI, state: Served) -> Json:
    """Embeddings of images in data URIs, as OpenAI's clients ask for them."""
    embedder = state.embedder()
    if fields.dimensions not in (None, embedder.model.dim):
        raise LookalikeError(f"dimensions must be {embedder.model.dim}, or left out")
    inputs = [fields.input] if isinstance(fields.input, str) else fields.input
    images = [_from_data_uri(f"input {number}", text) for number, text in enumerate(inputs)]
    embeddings = [
        base64.b64encode(to_blob(v)).decode() if fields.encoding_format == "base64" else v.tolist()
        for v in embedder.embed(images).embeddings
    ]
    return {
        "object": "list",
        "model": embedder.model.name,
        "data": [
            {"object": "embedding", "index": number, "embedding": embedding}
            for number, embedding in enumerate(embeddings)
        ],
        "usage": {"prompt_tokens": len(images), "total_tokens": len(images)},
    }


def _from_data_uri(name: str, text: str) -> Upload:
    header, _, content = text.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise LookalikeError(
            f"{name} must be a data URI, `data:image/jpeg;base64,…`; "
            "URLs and paths are never opened, and text is not embedded"
        )
    try:
        return Upload(name, io.BytesIO(base64.b64decode(content)))
    except ValueError as error:
        raise LookalikeError(f"{name} is not valid base64: {error}") from error
