"""OpenAI's embeddings API, with images as data URIs."""

import base64
import io

from embed.decode import Upload
from embed.embedder import Embedder
from embed.errors import LookalikeError
from index.metadata import Json
from index.vectors import to_blob
from serve.takes import OpenAI


def create_embeddings(embedder: Embedder, request: OpenAI) -> Json:
    if request.dimensions not in (None, embedder.model.dim):
        raise LookalikeError(f"dimensions must be {embedder.model.dim}, or left out")
    inputs = [request.input] if isinstance(request.input, str) else request.input
    images = [_from_data_uri(f"input {number}", text) for number, text in enumerate(inputs)]
    embeddings = [
        base64.b64encode(to_blob(v)).decode() if request.encoding_format == "base64" else v.tolist()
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
