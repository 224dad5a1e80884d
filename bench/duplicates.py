"""The planted copies that `duplicates` and imagededup find, and the pairs that they get wrong."""

import time
from collections.abc import Iterable, Iterator
from itertools import combinations
from math import inf
from pathlib import Path
from shutil import copy, rmtree
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from bench.data import copies, near_misses
from bench.harness.environments import run_peer
from bench.harness.rows import Row, faster, smaller
from embed.images.files import find_images
from embed.system.console import say
from embed.system.home import folder_of, unused_name
from index.collection import Collection

Pairs = set[frozenset[str]]

_GENERATED = 60
_TARGETS = {("resized", "recompressed"): 97, ("mirrored", "turned"): 90, ("cropped",): 90}


def measure(source: str, max_images: int, max_copies: int, seed: int) -> Iterator[Row]:
    """`source` is a folder, or a kind of near misses to generate."""
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if source in near_misses.KINDS:
            originals = near_misses.write_near_misses(source, folder, _GENERATED, seed)
        else:
            paths = find_images(Path(source))
            chosen = [paths[number] for number in rng.permutation(len(paths))[:max_images]]
            originals = [folder / f"{n}{path.suffix}" for n, path in enumerate(chosen)]
            for path, original in zip(chosen, originals, strict=True):
                copy(path, original)
        planted: dict[str, Pairs] = {kind: set() for kind in copies.KINDS}
        for number, place in enumerate(rng.permutation(len(originals))[:max_copies]):
            original, kind = originals[place], copies.KINDS[number % len(copies.KINDS)]
            copies.write_copy(original, kind, path := folder / f"{original.stem}~{kind}.jpg", rng)
            planted[kind].add(frozenset([original.name, path.name]))

        ours, first, second = _find(folder)
        peers = {name: _pairs(found) for name, found in run_peer("imagededup", folder).items()}
        right = _same_pixels(folder, originals).union(*planted.values())

    def errors(found: Pairs) -> int:
        return len(found - right) + sum(len(pairs - found) for pairs in planted.values())

    def percent(part: Pairs, whole: Pairs) -> float:
        return 100 * len(part & whole) / len(whole) if whole else 100

    best = min(peers, key=lambda name: errors(peers[name]))
    peer, label = peers[best], f"{source} ({len(originals):,})"
    for pair in sorted(map(sorted, ours - right)):
        say(f"{label}: wrong pair {' '.join(pair)}")
    for kinds, target in _TARGETS.items():
        wanted = set().union(*(planted[kind] for kind in kinds))
        yield faster(f"{label}: % of {' or '.join(kinds)} found", percent(ours, wanted), target, 1)
        say(f"  {best} finds {percent(peer, wanted):.1f}%")
    precision = 100 if source in near_misses.KINDS else 99.5
    yield faster(f"{label}: % of pairs right", percent(right, ours), precision, 1)
    say(f"  {best} has {percent(right, peer):.1f}% right")
    ratio = errors(peer) / errors(ours) if errors(ours) else inf
    yield Row(f"{label}: missed or wrong, against {best}", errors(ours), errors(peer), ratio, 2)
    yield smaller(f"{label}: CPU seconds of a second call, against the first", second, first, 1)


def _find(folder: Path) -> tuple[Pairs, float, float]:
    name, seconds = unused_name("bench", "collection"), []
    try:
        with Collection.create(name) as collection:
            collection.add(folder, prefix="")
        for _ in range(2):
            with Collection(name) as collection:
                started = time.process_time()
                groups = collection.duplicates(limit=10_000)["groups"]
                seconds.append(time.process_time() - started)
    finally:
        rmtree(folder_of("collection", name))
    return _pairs(group["ids"] for group in groups), seconds[0], seconds[1]


def _same_pixels(folder: Path, originals: list[Path]) -> Pairs:
    """A set's own copies, and so those planted from them."""
    families: dict[object, list[str]] = {}
    for original in originals:
        with Image.open(original) as image:
            key = image.size, hash(image.convert("RGB").tobytes())
        names = [path.name for path in folder.glob(f"{original.stem}~*")]
        families.setdefault(key, []).extend([original.name, *names])
    return _pairs(families.values())


def _pairs(groups: Iterable[list[str]]) -> Pairs:
    return {frozenset(pair) for group in groups for pair in combinations(group, 2)}
