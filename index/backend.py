"""What a collection needs of the place where it is kept: SQLite and FAISS, or Milvus."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

from embed.decode import Source
from embed.outputs import Outputs, Vectors
from index.export import Part
from index.files import File
from index.filters import Filter, Test
from index.metadata import Json, Patch


class Binding(NamedTuple):
    """The model whose embeddings a collection holds."""

    model: str
    fingerprint: str
    dim: int


class Entry(NamedTuple):
    id: str
    file: File
    phash: bytes  # for finding duplicates, which only a local collection does
    patch: Patch | None = None  # to the metadata that the id had
    original: IO[bytes] | None = None  # of an upload


class Record(NamedTuple):
    id: str
    digest: bytes
    metadata: str  # as JSON
    file: File | None  # None if it has been pruned, and only its metadata is left


class Transfer(NamedTuple):
    """Gives a file the embedding that is stored for the same content."""

    source: str
    file: File
    metadata: Json | None = None  # of a copy; a move takes its source's along


class Changes(NamedTuple):
    """How a folder's records are to be rearranged. No image has to be embedded for it."""

    moves: dict[str, Transfer]  # by their new ids, which may be the old ones
    copies: dict[str, Transfer]
    pruned: list[str]
    expected: dict[str, File]  # every stored id among all these, as it was when they were planned

    @property
    def ids(self) -> list[str]:
        return [*self.moves, *self.copies, *self.expected]


class Revision(NamedTuple):
    images: int  # moves on with each image that comes or goes
    everything: object  # differs after any write


Update = Callable[[int, int], None]  # hears how many are done, of how many
# Sees who has the ids at the moment of a write, and may refuse it.
Check = Callable[[dict[str, File]], None]


class ConflictError(Exception):
    """Another writer has switched the model or changed the records, so the work starts again."""


def expect(expected: dict[str, File], found: dict[str, File]) -> None:
    if found != expected:
        raise ConflictError


def is_url(collection: str) -> bool:
    return collection.startswith(("http://", "https://"))


class Backend(Protocol):
    """A `fingerprint` says which model made the embeddings that are passed with it."""

    def binding(self) -> Binding: ...

    def count(self, wanted: Filter | None = None) -> int: ...

    def has(self, test: Test) -> bool:
        """Whether any image passes."""

    def ids(self) -> list[str]: ...

    def images(self, wanted: Filter | None, shown: slice = slice(0, None)) -> Iterator[Json]:
        """The id and the metadata of those that pass, in a fixed order."""

    def embeddings(self, fingerprint: str | None, ids: Sequence[str]) -> Vectors: ...

    def files_of(self, ids: list[str]) -> dict[str, File]:
        """Of those ids that are there."""

    def files_under(self, start: bytes) -> dict[str, File]:
        """Of the images whose paths begin with `start`."""

    def records_with(self, digests: Iterable[bytes]) -> list[Record]:
        """Pruned ones too, but no uploads."""

    def outdated(self) -> dict[str, tuple[File, bytes]]:
        """The images that an earlier decoder has read, with any perceptual hashes."""

    def original(self, image_id: str) -> Source: ...

    def put(
        self, fingerprint: str, entries: Sequence[Entry], outputs: Outputs, check: Check | None
    ) -> None: ...

    def rearrange(self, changes: Changes) -> None: ...

    def forget_pruned(self, records: Iterable[Record]) -> None: ...

    def relabel(self, patches: dict[str, Patch]) -> int:
        """Returns how many of the ids are there."""

    def delete(self, ids: Sequence[str]) -> int: ...

    def delete_where(self, wanted: Filter) -> int: ...

    def search(
        self, fingerprint: str | None, queries: Vectors | list[str], k: int, wanted: Filter | None
    ) -> list[list[Json]]:
        """From each embedding, or each stored id."""

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors: ...

    def clusters(self, shown: slice) -> Json: ...

    def cluster(self, cluster: int, shown: slice) -> Json: ...

    def sample(self, limit: int) -> list[str]:
        """Ids at random, and the same again until the collection changes."""

    def revision(self) -> Revision: ...

    def parts(self, fingerprint: str | None = None) -> Iterator[Part]: ...

    def summary(self) -> Json: ...

    def maintain(self, wait: bool) -> None:
        """After writes: renew whatever they have made stale."""

    def is_warm(self) -> bool:
        """Whether a plain search has nothing to load, and no server to wait for."""

    def warm_up(self) -> None: ...

    def is_replaced(self) -> bool:
        """Whether the collection has been deleted, or made anew, since this was opened."""

    def close(self) -> None: ...
