"""Opening a collection, and its model."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from embed.embedder import Device, Embedder, shared_embedder
from embed.errors import LookalikeError
from embed.model import Model, load_model
from embed.system.parallel import in_lists
from index.analysis.reports import Reports
from index.backend import Backend, Binding, ConflictError, is_url
from index.filters import ID, MAX_VALUES, Test
from index.local import store, vectors
from index.local.backend import Local
from index.metadata import Json

if TYPE_CHECKING:
    from index.analysis.learnt import Learnt

Method = TypeVar("Method", bound=Callable[..., Any])


def quietly(done: int, total: int) -> None:
    pass


def retrying(method: Method) -> Method:
    """As when a migration switches between embedding an image and using the embedding."""

    @wraps(method)
    def attempt(*arguments: Any, **options: Any) -> Any:
        while True:
            with suppress(ConflictError):
                return method(*arguments, **options)

    return cast(Method, attempt)


class Base:
    def __init__(self, name: str = "default", device: Device = "auto") -> None:
        """`name` is that of a local collection, or a URL on a Milvus server."""
        self.name, self._device = name, device
        if is_url(name):
            from index.milvus.backend import Milvus
        self._backend: Backend = Milvus(name) if is_url(name) else Local(name)
        self._embedder: Embedder | None = None
        self._loading, self._reports = threading.Lock(), Reports()

    @classmethod
    def create(
        cls, name: str = "default", model: str | None = None, device: Device = "auto"
    ) -> Self:
        """Make the collection with that model (by default the newest), or open it if it exists."""
        is_new = not exists(name)
        wanted = load_model(model) if model or is_new else None
        if wanted and is_new:
            _create(name, wanted)
        collection = cls(name, device)
        bound = collection._backend.binding()
        if wanted and wanted.fingerprint != bound.fingerprint:
            collection.close()
            option = "" if name == "default" or is_url(name) else f" --collection {name}"
            raise LookalikeError(
                f"the collection {name!r} has the model {bound.model!r}, whose embeddings cannot "
                f"mix with another's: run `lookalike-index migrate --model {wanted.name}{option}`"
                + (" on a local collection, and copy that" if is_url(name) else "")
            )
        return collection

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<collection {self.name}>"

    def __len__(self) -> int:
        return self._backend.count()

    @property
    def model(self) -> Model:
        bound = self._backend.binding()
        return vectors.model_of(self.name, bound.model, bound.fingerprint)

    @property
    def embedder(self) -> Embedder:
        fingerprint = self._fingerprint
        with self._loading:
            if self._embedder is None or self._embedder.model.fingerprint != fingerprint:
                self._embedder = shared_embedder(self.model, self._device)
            return self._embedder

    @property
    def has_embedded(self) -> bool:
        return self._embedder is not None

    def info(self) -> Json:
        summary = {"name": self.name, **self._backend.summary()}
        return model_info(self.embedder) | {"collection": summary}

    def is_warm(self) -> bool:
        return self._backend.is_warm()

    def warm_up(self) -> None:
        """Load the index now, so that no search waits for it, and have its files checked."""
        self._backend.warm_up()

    def is_replaced(self) -> bool:
        return self._backend.is_replaced()

    @property
    def _fingerprint(self) -> str:
        return self._backend.binding().fingerprint

    @cached_property
    def _learnt(self) -> "Learnt":
        from index.analysis.learnt import Learnt  # and SciPy and FAISS, which are slow to load

        return Learnt(self._backend)

    def _with_metadata(self, images: list[Json]) -> list[Json]:
        """Without those that have gone meanwhile."""
        found: dict[str, Json] = {}
        for ids in in_lists((image["id"] for image in images), MAX_VALUES):
            found |= {each["id"]: each for each in self._backend.images(Test(ID, "in", (*ids,)))}
        return [image | found[image["id"]] for image in images if image["id"] in found]


def local_only(name: str, operation: str) -> str:
    if is_url(name):
        raise LookalikeError(f"{operation} works on a local collection, not on Milvus")
    return name


def exists(name: str) -> bool:
    if is_url(name):
        from index.milvus import schema

        return schema.exists(name)
    return store.exists(name)


def _create(name: str, model: Model) -> None:
    if is_url(name):
        from index.milvus import schema

        schema.create(name, Binding(model.name, model.fingerprint, model.dim))
    else:
        store.create_store(name, model)


def model_info(embedder: Embedder) -> Json:
    model = embedder.model
    return {
        "model": {
            "name": model.name,
            "method": model.provenance["method"],
            "backbone": model.provenance["backbone"],
            "size": model.preprocessing.size,
            "dim": model.dim,
            "prototypes": model.prototypes,
            "fingerprint": model.fingerprint,
        },
        "device": embedder.device,
        "precision": embedder.precision,
        "collection": None,
    }
