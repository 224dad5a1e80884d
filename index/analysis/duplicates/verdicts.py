"""Verdicts on pairs of a catalogue's pictures: from the cache, or else from their pixels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod

from embed.system.parallel import CORES, map_ahead
from index.analysis.duplicates.alignment import Planes
from index.analysis.duplicates.cache import Cache
from index.analysis.duplicates.catalogue import Catalogue, UnreadableError
from index.analysis.duplicates.poses import likely_poses
from index.analysis.duplicates.verification import PREVIEW, UNRELATED, VERSION, Verdict, verify
from index.files import DECODER

Pair = tuple[int, int]  # the lesser first

_THREADS = min(CORES, 4)  # each takes up to 300 MB


class Verdicts:
    def __init__(
        self, catalogue: Catalogue, cache: Cache, update: Callable[[int, int], None]
    ) -> None:
        self._catalogue, self._cache, self._update = catalogue, cache, update
        self._rules = repr((VERSION, DECODER, replace(catalogue.preprocessing, size=0)))
        self._done = 0
        self._previews = lru_cache(256)(self._decode)
        self._wholes = lru_cache(8)(self._decode)

    def of(self, pairs: Sequence[Pair]) -> list[Verdict]:
        new = [pair for pair in pairs if self._key(*pair) not in self._cache]
        total = self._done + len(new)
        for _ in map_ahead(self._verdict, new, 4 * _THREADS, _THREADS):
            self._done += 1
            self._update(self._done, total)
        return list(map(self._verdict, pairs))

    def size(self, picture: int) -> list[int]:
        """Its width and height."""
        return list(
            self._cache.get(self._key(picture), lambda: self._previews(picture, PREVIEW).size)
        )

    def quality(self, picture: int) -> tuple[int, ...]:
        """Its pixels, and then its file's bytes."""
        with suppress(UnreadableError):
            entries = self._catalogue.entries(picture)
            return prod(self.size(picture)), *(entry.file.size for entry in entries[:1])
        return ()

    def _verdict(self, pair: Pair) -> Verdict:
        def read(max_side: int) -> list[Planes]:
            sides = [min(max_side, max(self.size(picture))) for picture in pair]
            if max_side == PREVIEW:
                return [self._previews(picture, PREVIEW) for picture in pair]
            return list(map(self._wholes, pair, sides))

        def work_out() -> Verdict:
            return verify(read, likely_poses(*self._catalogue.phashes[list(pair)]))

        with suppress(UnreadableError):
            return Verdict(*self._cache.get(self._key(*pair), work_out))
        return UNRELATED

    def _decode(self, picture: int, size: int) -> Planes:
        return Planes.of(self._catalogue.decode(picture, size))

    def _key(self, *pictures: int) -> object:
        return self._rules, self._catalogue.digests[list(pictures)].tobytes()
