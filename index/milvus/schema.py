"""The Milvus collections that make one of ours: `NAME`, `NAME__model` and `NAME__pruned`."""

import json
from collections.abc import Callable
from functools import partial
from uuid import uuid4

from embed.errors import SetupError, UnreachableError
from embed.outputs import Vectors
from index.backend import Binding, Record
from index.files import File
from index.metadata import Json
from index.milvus.client import Client, DataType, MilvusClient
from index.milvus.fields import MAX_TOKENS, key_of

FORMAT = 2
IMAGES = ""
MODEL = "__model"
PRUNED = "__pruned"
BINDING = "binding"  # the key of that row; the others are k-means centroids

_TEXT = {"datatype": DataType.VARCHAR, "max_length": 2**16 - 1}
_FLAT = {"index_type": "FLAT", "metric_type": "IP"}
_INDEXES = {
    IMAGES: {
        "embedding": {"index_type": "AUTOINDEX", "metric_type": "IP"},
        "fit": _FLAT,
        "cluster": {"index_type": "INVERTED"},
    },
    MODEL: {"embedding": _FLAT},
    PRUNED: {"unused": _FLAT},
}


def exists(url: str) -> bool:
    model = Client(url, MODEL)
    can_load = model.call("has_collection") and model.call("list_indexes")
    return bool(can_load and model.count(f'key == "{BINDING}"'))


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
    _create(url, IMAGES, fields)
    _create(url, MODEL, {"text": _TEXT, "embedding": embedding})
    if not exists(url):
        # Replicas may spell the URL differently, so its folder of uploads has a name of its own.
        upgrade(url, {"uploads": uuid4().hex, **binding._asdict()})


def upgrade(url: str, facts: Json) -> None:
    """Add what format 1 lacks, and record the facts."""
    vector = {"datatype": DataType.FLOAT_VECTOR, "dim": 2}  # every collection must have one
    fields = dict.fromkeys(["id", "digest", "metadata"], _TEXT) | {"unused": vector}
    _create(url, PRUNED, fields)
    text = json.dumps(facts | {"format": FORMAT})
    row = {"key": BINDING, "text": text, "embedding": [0.0] * facts["dim"]}
    Client(url, MODEL).write("upsert", [row])


def add_indexes(url: str, suffix: str) -> None:
    """Those that are missing. Milvus builds them in the background."""
    client = Client(url, suffix)
    for field, index in _INDEXES[suffix].items():
        parameters = MilvusClient.prepare_index_params()
        parameters.add_index(field, **index)
        make = partial(client.call, "create_index", parameters, sync=False)
        _make_unless(partial(client.call, "list_indexes", field), make)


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


def _create(url: str, suffix: str, fields: dict[str, Json]) -> None:
    """Goes on from wherever an earlier attempt has failed."""
    client, schema = Client(url, suffix), MilvusClient.create_schema()
    schema.add_field("key", DataType.VARCHAR, is_primary=True, max_length=32)
    for name, field in fields.items():
        schema.add_field(name, **field)
    make = partial(client.call, "create_collection", schema=schema)
    _make_unless(partial(client.call, "has_collection"), make)
    found = {field["name"] for field in client.call("describe_collection")["fields"]}
    if found != {"key", *fields}:
        raise SetupError(f"Milvus has a {client.name!r} that is not Lookalike's: use another name")
    add_indexes(url, suffix)
    client.call("load_collection")


def _make_unless(is_there: Callable[[], object], make: Callable[[], object]) -> None:
    if not is_there():
        try:
            make()
        except UnreachableError:
            if not is_there():  # another process may have been faster
                raise
