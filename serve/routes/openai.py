"""Embeddings as OpenAI's clients, and infinity's, ask for them."""

import base64
import io
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query

from embed.decode import Upload
from embed.errors import LookalikeError
from index.local.vectors import to_blob
from index.metadata import Json
from serve.access import READ
from serve.errors import OPENAI_PREFIX, documented
from serve.routing import BATCH_THREADS, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(
    prefix=OPENAI_PREFIX,
    route_class=Route,
    tags=[READ],
    responses=documented(responses.OpenAIError),
)


@router.get("/models", response_model=responses.OpenAIModels)
@in_threads(1)
def openai_models(fields: Annotated[requests.Fields, Query()], state: Served) -> Json:
    """The collection's model."""
    model = state[fields.collection].embedder().model
    created = int(datetime.fromisoformat(model.created).timestamp())
    return {
        "object": "list",
        "data": [
            {"object": "model", "id": model.name, "created": created, "owned_by": "lookalike"}
        ],
    }


@router.post("/embeddings", response_model=responses.OpenAI)
@in_threads(BATCH_THREADS)
def openai_embeddings(fields: requests.OpenAI, state: Served) -> Json:
    """Embeddings of images in data URIs."""
    embedder = state[fields.collection].embedder()
    if fields.dimensions not in (None, 0, embedder.model.dim):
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
