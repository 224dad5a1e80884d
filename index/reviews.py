"""Passes over a whole collection. Each has a connection of its own, so that searches go on."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np

from embed.errors import LookalikeError
from index import records
from index.metadata import Json
from index.store import Store, Version


class Reviews:
    """The last findings are kept while the collection stays the same, for paging through them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._last: dict[object, tuple[object, list[Json]]] = {}

    def duplicates(self, against: str | None) -> list[Json]:
        if against == self._name:
            raise LookalikeError("against must name another collection")
        return self._remembered(_duplicates, [self._name, *filter(None, [against])])

    def outliers(self) -> list[Json]:
        return self._remembered(_outliers, [self._name])

    def _remembered(
        self, review: Callable[[list[Store], Version], list[Json]], names: list[str]
    ) -> list[Json]:
        with self._lock, ExitStack() as stack:
            stores = [stack.enter_context(closing(Store(name))) for name in names]
            versions = [stack.enter_context(store.transaction()) for store in stores]
            key = names, versions
            if review not in self._last or self._last[review][0] != key:
                self._last[review] = key, review(stores, versions[0])
            return self._last[review][1]


def _duplicates(stores: list[Store], version: Version) -> list[Json]:
    from index.duplicates import find_groups, read_sketches

    all_ids, sketches = zip(*map(read_sketches, stores), strict=True)
    ids, ours = [image_id for each in all_ids for image_id in each], len(all_ids[0])
    groups = [
        {"ids": [ids[i] for i in group if i < ours], "others": [ids[i] for i in group if i >= ours]}
        for group in find_groups(np.concatenate(sketches))
    ]
    if len(stores) == 1:
        return [{"ids": group["ids"]} for group in groups]
    return [group for group in groups if all(group.values())]


def _outliers(stores: list[Store], version: Version) -> list[Json]:
    from index.outliers import find_outliers

    rows, scores = find_outliers(stores[0], version.live, version.images)
    return records.results(stores[0], rows.tolist(), scores.tolist())
