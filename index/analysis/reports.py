"""Passes over a whole collection. Each has a connection of its own, so that searches go on."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from embed.errors import LookalikeError
from index.local import records
from index.local.store import Store, Version
from index.metadata import Json

if TYPE_CHECKING:
    from index.analysis.duplicates.search import Duplicates


class Reports:
    """The last findings are kept while the collection stays the same, for paging through them."""

    def __init__(self) -> None:
        self._duplicates_lock, self._outliers_lock = threading.Lock(), threading.Lock()
        self._duplicates: tuple[object, Duplicates] | None = None
        self._outliers: tuple[Version, list[Json]] | None = None

    def duplicates(
        self, name: str, against: str | None, update: Callable[[int, int], None]
    ) -> "Duplicates":
        from index.analysis.duplicates.search import find_duplicates

        if against == name:
            raise LookalikeError("against must name another collection")
        with self._duplicates_lock, ExitStack() as stack:
            names = name, *filter(None, [against])
            stores = [stack.enter_context(closing(Store(name))) for name in names]
            key, last = (names, [store.version() for store in stores]), self._duplicates
            if not (last and last[0] == key and last[1].is_current()):
                self._duplicates = last = key, find_duplicates(stores, update)
            return last[1]

    def outliers(self, name: str) -> list[Json]:
        from index.analysis.outliers import find_outliers

        with (
            self._outliers_lock,
            closing(Store(name)) as store,
            store.transaction() as version,
        ):
            if not (self._outliers and self._outliers[0] == version):
                rows, scores = find_outliers(store, version.live, version.images)
                self._outliers = version, records.results(store, rows.tolist(), scores.tolist())
            return self._outliers[1]
