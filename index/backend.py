"""What a collection needs of the place where it is kept: SQLite and FAISS, or Milvus."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from embed.decode import Source
from embed.outputs import Outputs, Vectors
from index.export import Part
from index.filters import Filter
from index.metadata import Json
from index.records import File


class Binding(NamedTuple):
    """The model whose embeddings a collection holds."""

    model: str
    fingerprint: str
    dim: int


class Entry(NamedTuple):
    id: str
    file: File
    sketch: bytes  # for finding duplicates, which only a local collection does
    metadata: Json | None = None  # None keeps what the id had
    original: IO[bytes] | None = None  # of an upload


# Sees who has the ids at the moment of a write, and may refuse it.
Check = Callable[[dict[str, File]], None]


class ModelSwitchedError(Exception):
    """A migration has switched since an image was embedded, so it has to be again."""


def is_url(collection: str) -> bool:
    return collection.startswith(("http://", "https://"))


class Backend(Protocol):
    """A `fingerprint` says which model made the embeddings that are passed with it."""

    def binding(self) -> Binding: ...

    def count(self) -> int: ...

    def ids(self) -> list[str]: ...

    def files_of(self, ids: list[str]) -> dict[str, File]:
        """Of those ids that are there."""

    def files_in(self, folder: Path) -> dict[str, File]:
        """Of the images that were added from under `folder`."""

    def original(self, image_id: str) -> Source: ...

    def put(
        self, fingerprint: str, entries: Sequence[Entry], outputs: Outputs, check: Check | None
    ) -> None: ...

    def relocate(self, files: dict[str, File]) -> None: ...

    def relabel(self, ids: Iterable[str], change: Callable[[str, Json], Json]) -> int:
        """Give each id the metadata that `change` makes of its own. Returns how many there are."""

    def delete(self, ids: Sequence[str], only_if: dict[str, File] | None = None) -> int:
        """`only_if` spares an id that has since been given to another file."""

    def search(
        self, fingerprint: str | None, query: Vectors | str, k: int, wanted: Filter | None
    ) -> list[Json]:
        """From an embedding or a stored id."""

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors: ...

    def clusters(self, limit: int, offset: int) -> Json: ...

    def cluster(self, cluster: int, limit: int, offset: int) -> Json: ...

    def parts(self) -> Iterator[Part]: ...

    def summary(self) -> Json: ...

    def tend(self, wait: bool) -> None:
        """After writes: renew whatever they have made stale."""

    def warm_up(self) -> None: ...

    def is_replaced(self) -> bool:
        """Whether the collection has been deleted, or made anew, since this was opened."""

    def close(self) -> None: ...
