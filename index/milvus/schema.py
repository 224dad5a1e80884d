"""The two Milvus collections that make one of ours: `NAME` and `NAME__model`."""

import hashlib
import json
from uuid import uuid4

from embed.errors import UnreachableError
from embed.outputs import Vectors
from index.backend import Binding
from index.metadata import Json
from index.milvus.client import Client, DataType, MilvusClient
from index.milvus.fields import MOST_TOKENS
from index.records import File

FORMAT = 1
MODEL = "__model"
BINDING = "binding"  # the key of that row; the others are k-means centroids

_TEXT = {"datatype": DataType.VARCHAR, "max_length": 2**16 - 1}


def exists(url: str) -> bool:
    model = Client(url, MODEL)
    return bool(model.call("has_collection") and model.count(f'key == "{BINDING}"'))


def create(url: str, binding: Binding) -> None:
    """The binding comes last, so a collection that has one is whole."""
    embedding = {"datatype": DataType.FLOAT_VECTOR, "dim": binding.dim}
    tokens = {"datatype": DataType.ARRAY, "element_type": DataType.INT64}
    fields = {
        **dict.fromkeys(["id", "metadata", "file"], _TEXT),
        "embedding": embedding,
        "cluster": {"datatype": DataType.FLOAT},  # so that it compares with any number
        # The cluster's score as a vector, since only a search returns rows in order.
        "fit": {"datatype": DataType.FLOAT_VECTOR, "dim": 2},
        "tokens": tokens | {"max_capacity": MOST_TOKENS},
        "bounds": {"datatype": DataType.JSON},
    }
    _create(Client(url), fields, {"embedding": "AUTOINDEX", "fit": "FLAT"})
    model = Client(url, MODEL)
    _create(model, {"text": _TEXT, "embedding": embedding}, {"embedding": "FLAT"})
    if not exists(url):
        # Replicas may spell the URL differently, so its folder of uploads has a name of its own.
        text = json.dumps({"format": FORMAT, "uploads": uuid4().hex, **binding._asdict()})
        model.write("upsert", [{"key": BINDING, "text": text, "embedding": [0.0] * binding.dim}])


def key_of(image_id: str) -> str:
    """Ids are any text, which would need quoting wherever Milvus builds an expression of keys."""
    return hashlib.sha256(image_id.encode(errors="surrogatepass")).hexdigest()[:32]


def to_text(file: File) -> str:
    return json.dumps([file.path and file.path.hex(), file.size, file.modified, file.digest.hex()])


def to_file(text: str) -> File:
    path, size, modified, digest = json.loads(text)
    return File(path and bytes.fromhex(path), size, modified, bytes.fromhex(digest))


def membership(scores: Vectors) -> Json:
    return in_cluster(int(scores.argmax()), float(scores.max())) if scores.size else in_cluster()


def in_cluster(cluster: int | None = None, score: float | None = None) -> Json:
    return {"cluster": -1.0 if cluster is None else float(cluster), "fit": [score or 0.0, 0.0]}


def _create(client: Client, fields: dict[str, Json], indexes: dict[str, str]) -> None:
    schema, parameters = MilvusClient.create_schema(), MilvusClient.prepare_index_params()
    schema.add_field("key", DataType.VARCHAR, is_primary=True, max_length=32)
    for name, field in fields.items():
        schema.add_field(name, **field)
    for name, kind in indexes.items():
        parameters.add_index(name, kind, metric_type="IP")
    try:
        client.call("create_collection", schema=schema, index_params=parameters)
    except UnreachableError:
        # Another process may have made it, but someone else's collection is never taken over.
        found = client.call("has_collection") and client.call("describe_collection")["fields"]
        if {field["name"] for field in found or ()} != {"key", *fields}:
            raise
