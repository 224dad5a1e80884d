"""The Milvus collections that make one of ours: `NAME`, `NAME__model` and `NAME__pruned`."""

import hashlib
import json
from uuid import uuid4

from embed.errors import UnreachableError
from embed.outputs import Vectors
from index.backend import Binding, Record
from index.files import File
from index.metadata import Json
from index.milvus.client import Client, DataType, MilvusClient
from index.milvus.fields import MAX_TOKENS

FORMAT = 2
MODEL = "__model"
PRUNED = "__pruned"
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
        "tokens": tokens | {"max_capacity": MAX_TOKENS},
        "bounds": {"datatype": DataType.JSON},
    }
    _create(Client(url), fields, {"embedding": "AUTOINDEX", "fit": "FLAT"})
    model = Client(url, MODEL)
    _create(model, {"text": _TEXT, "embedding": embedding}, {"embedding": "FLAT"})
    if not exists(url):
        # Replicas may spell the URL differently, so its folder of uploads has a name of its own.
        upgrade(url, {"uploads": uuid4().hex, **binding._asdict()})


def upgrade(url: str, facts: Json) -> None:
    """Add what format 1 lacks, and record the facts."""
    vector = {"datatype": DataType.FLOAT_VECTOR, "dim": 2}  # every collection must have one
    fields = dict.fromkeys(["id", "digest", "metadata"], _TEXT) | {"unused": vector}
    _create(Client(url, PRUNED), fields, {"unused": "FLAT"})
    text = json.dumps(facts | {"format": FORMAT})
    row = {"key": BINDING, "text": text, "embedding": [0.0] * facts["dim"]}
    Client(url, MODEL).write("upsert", [row])


def key_of(image_id: str) -> str:
    """Ids are any text, which would need quoting wherever Milvus builds an expression of keys."""
    return hashlib.sha256(image_id.encode(errors="surrogatepass")).hexdigest()[:32]


def pruned_row(record: Record) -> Json:
    image_id, digest = record.id, record.digest.hex()
    row = {"key": key_of(digest + image_id), "id": image_id, "digest": digest}
    return row | {"metadata": record.metadata, "unused": [0.0, 0.0]}


def to_text(file: File) -> str:
    return json.dumps([file.path.hex(), file.size, file.stamp, file.digest.hex(), file.decoder])


def to_file(text: str) -> File:
    path, size, stamp, digest, *rest = json.loads(text)
    decoder = rest[0] if rest else 1  # format 1 names none
    return File(bytes.fromhex(path or ""), size, stamp, bytes.fromhex(digest), decoder)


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
