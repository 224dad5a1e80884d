"""Calls to one Milvus collection, within its limits and with its failures in our words."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

from embed.errors import LookalikeError, MissingExtraError, UnreachableError, first_line
from embed.system.parallel import in_lists
from index.metadata import Json

try:
    import grpc
    from pymilvus import DataType, MilvusClient, MilvusException
except ImportError as error:
    raise MissingExtraError("milvus") from error

__all__ = ["AT_ONCE", "MAX_HITS", "Client", "DataType", "MilvusClient"]

logging.getLogger("pymilvus").setLevel(logging.CRITICAL)

MAX_HITS = 16_384  # the offset and the limit of a search together
AT_ONCE = 256  # rows of the largest size stay under the 64 MB that a call may carry

_SECONDS = 10
_URL = re.compile(r"(https?://[^/@?#\s]+)/([A-Za-z_][A-Za-z0-9_]{0,199})")
_NOT_LOADED = re.compile("not loaded|released")


class Client:
    def __init__(self, url: str, suffix: str = "") -> None:
        if not (match := _URL.fullmatch(url)):
            raise LookalikeError(
                "a Milvus collection is `http://HOST:PORT/NAME`, with letters, digits and '_' in "
                "its name; a password goes into LOOKALIKE_MILVUS_TOKEN"
            )
        self._server, self._name = match[1], match[2] + suffix

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        def attempt(method: Callable[..., Any]) -> Any:
            return method(self._name, *arguments, timeout=_SECONDS, **options)

        with self._plain_errors():
            milvus = _connect(self._server)
            try:
                return attempt(getattr(milvus, method))
            except MilvusException as error:
                if not _NOT_LOADED.search(error.message):
                    raise
            milvus.load_collection(self._name, timeout=_SECONDS)  # as after a restart
            return attempt(getattr(milvus, method))

    def read(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Sees every write that has been acknowledged, to whichever process."""
        return self.call(method, *arguments, consistency_level="Strong", **options)

    def get(self, keys: Sequence[str], fields: list[str]) -> Iterator[Json]:
        for some in in_lists(keys, AT_ONCE):
            yield from self.read("get", some, output_fields=fields)

    def scan(self, condition: str, fields: list[str]) -> Iterator[list[Json]]:
        pages = self.read("query_iterator", AT_ONCE, filter=condition, output_fields=fields)
        with self._plain_errors(), closing(pages):
            while page := pages.next():
                yield page

    def write(self, method: str, rows: Sequence[Any], **options: Any) -> None:
        for some in in_lists(rows, AT_ONCE):
            self.call(method, some, **options)

    def count(self, condition: str = "") -> int:
        return int(self.read("query", condition, output_fields=["count(*)"])[0]["count(*)"])

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (MilvusException, grpc.RpcError) as error:
            cause = getattr(error, "message", None) or first_line(error)
            raise UnreachableError(f"Milvus at {self._server} has failed: {cause:.200}") from error


@cache
def _connect(server: str) -> Any:
    token = os.environ.get("LOOKALIKE_MILVUS_TOKEN", "")
    return MilvusClient(server, token=token, timeout=_SECONDS)
