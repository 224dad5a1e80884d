"""Every command, route and method at a usual size and at ten times that.

Everything that a user brings is ten times as large: the folder and its collection, the spreadsheet,
the labelled set, and the images or ids of a bulk request.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from shutil import copytree
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import httpx

from bench.data.crops import write_crops
from bench.harness.callers import bentoml, data_uri, serving
from bench.harness.commands import SMALL_MODEL, run, stock
from bench.harness.rows import Row, smaller
from embed.images.files import find_images
from embed.system.home import folder_of
from index.collection import Collection

# How much longer a job may take at ten times the size, with room for the machine's drift.
_LINEAR, _CONSTANT = 13, 3


class Job(NamedTuple):
    name: str
    growth: int
    work: Callable[[], object]

    def seconds(self, repeats: int) -> float:
        """Of the first time for a linear job, since its answer may be remembered."""
        times = []
        for _ in range(repeats if self.growth == _CONSTANT else 1):
            started = time.perf_counter()
            self.work()
            times.append(time.perf_counter() - started)
        return median(times)


class Inputs:
    def __init__(self, source: Path, scratch: Path, size: int) -> None:
        self.scratch, self.folder, self.labelled = scratch, scratch / "images", scratch / "labelled"
        write_crops(source, self.folder, size, 32)
        write_crops(source, self.labelled, size // 10, 32)
        paths = find_images(self.folder)
        self.ids = [str(path.relative_to(scratch)) for path in paths]
        self.image, self.several = paths[0], paths[: size // 400]
        self._spare_ids, self._editions = reversed(self.ids), count()

    def ids_to_delete(self) -> list[str]:
        return list(islice(self._spare_ids, len(self.ids) // 1000))

    def new_sheet(self) -> Path:
        """Each changes every image's metadata."""
        edition = next(self._editions)
        rows = (f"{image_id},{n % 100},{edition}\n" for n, image_id in enumerate(self.ids))
        (sheet := self.scratch / "sheet.csv").write_text("id,n,edition\n" + "".join(rows))
        return sheet


def measure(source: Path, size: int) -> Iterator[Row]:
    models = [folder_of("model", stock(SMALL_MODEL, side, source).name) for side in (32, 24, 28)]
    usual, large = (list(_timed(source, models, images)) for images in (size, 10 * size))
    for (job, before), (_, after) in zip(usual, large, strict=True):
        name = f"{job.name}: ms at {10 * size:,}, against {size:,}"
        yield smaller(name, 1000 * after, 1000 * before, 1 / job.growth)


def _timed(source: Path, models: list[Path], size: int) -> Iterator[tuple[Job, float]]:
    with TemporaryDirectory() as scratch, patch.dict(os.environ, LOOKALIKE_HOME=scratch):
        for name, model in zip(("first", "second", "third"), models, strict=True):
            copytree(model, folder_of("model", name))
        inputs = Inputs(source, Path(scratch), size)
        for jobs, repeats in [(_commands, 3), (_routes, 21), (_methods, 21), (_model_changes, 1)]:
            yield from ((job, job.seconds(repeats)) for job in jobs(inputs))


def _commands(inputs: Inputs) -> Iterator[Job]:
    def job(name: str, growth: int, *arguments: object) -> Job:
        return Job(f"index {name}", growth, lambda: run("index", name.split()[0], *arguments))

    folder, out, first = inputs.folder, inputs.scratch / "out", ("--model", "first")
    yield job("embed", _LINEAR, folder, "--out", out.with_suffix(".npz"), *first)
    yield job("eval", _LINEAR, inputs.labelled, *first)
    yield job("add", _LINEAR, folder, *first)
    yield job("add again", _LINEAR, folder)
    yield job("add --prune", _LINEAR, folder, "--prune")
    yield job("metadata", _LINEAR, inputs.new_sheet())
    yield job("search", _CONSTANT, inputs.image)
    yield job("search --id --filter", _CONSTANT, "--id", inputs.ids[0], "--filter", '{"n": 7}')
    yield job("upsert", _CONSTANT, "new", inputs.image)
    yield job("remove", _LINEAR, *inputs.ids_to_delete())
    yield job("clusters", _CONSTANT)
    yield job("clusters --id", _CONSTANT, "--id", 0)
    yield job("duplicates", _LINEAR)
    yield job("outliers", _LINEAR)
    yield job("export to .npz", _LINEAR, "--out", out.with_suffix(".npz"))
    yield job("export to .parquet", _LINEAR, "--out", out.with_suffix(".parquet"))
    yield job("info", _CONSTANT)


def _routes(inputs: Inputs) -> Iterator[Job]:
    def job(line: str, growth: int, **request: Any) -> Job:
        method, path = line.split()[:2]
        return Job(line, growth, lambda: http.request(method, path, **request).raise_for_status())

    contents = [path.read_bytes() for path in inputs.several]
    uris = list(map(data_uri, inputs.several))
    image, stored = {"image": contents[0]}, {"id": inputs.ids[0]}
    with _service() as http:
        yield job("POST /search", _CONSTANT, files=image)
        yield job("POST /search by id", _CONSTANT, json=stored)
        yield job("POST /search with a filter", _CONSTANT, json=stored | {"filter": {"n": 7}})
        yield job("POST /assign", _CONSTANT, files=image)
        yield job("POST /embed", _LINEAR, files=[("images", each) for each in contents])
        yield job("POST /v1/embeddings", _LINEAR, json={"input": uris})
        yield job("POST /upsert", _CONSTANT, files=image, data={"id": "new"})
        yield job("POST /delete", _LINEAR, json={"ids": inputs.ids_to_delete()})
        yield job("POST /metadata", _LINEAR, files={"csv": inputs.new_sheet().read_bytes()})
        yield job("GET /cluster", _CONSTANT, params={"id": 0})
        for path in ("/image", "/thumbnail"):
            yield job(f"GET {path}", _CONSTANT, params=stored)
        for path in ("/clusters", "/info", "/metrics", "/docs.json", "/"):
            yield job(f"GET {path}", _CONSTANT)
        for path in ("/duplicates", "/outliers", "/export"):
            yield job(f"GET {path}", _LINEAR)


def _methods(inputs: Inputs) -> Iterator[Job]:
    """The short ones: a long one takes what its route does."""
    with Collection() as collection:
        yield Job("Collection.search", _CONSTANT, lambda: collection.search(inputs.image))
        yield Job("Collection.search by id", _CONSTANT, lambda: collection.search(id=inputs.ids[0]))
        yield Job("Collection.assign", _CONSTANT, lambda: collection.assign(inputs.image))
        yield Job("Collection.upsert", _CONSTANT, lambda: collection.upsert("new", inputs.image))
        yield Job("Collection.delete", _LINEAR, lambda: collection.delete(inputs.ids_to_delete()))
        yield Job("Collection.clusters", _CONSTANT, collection.clusters)
        yield Job("Collection.info", _CONSTANT, collection.info)


def _model_changes(inputs: Inputs) -> Iterator[Job]:
    options = "--backbone", SMALL_MODEL, "--size", 32, "--epochs", 1, "--name", "trained"
    yield Job("index migrate", _LINEAR, lambda: run("index", "migrate", "--model", "second"))
    yield Job("index migrate --rollback", _LINEAR, lambda: run("index", "migrate", "--rollback"))
    with _service() as http:
        yield Job("POST /migrate", _LINEAR, lambda: _migrate(http, "third"))
    yield Job("train.run, one epoch", _LINEAR, lambda: run("train.run", inputs.labelled, *options))
    yield Job("train.export", _CONSTANT, lambda: run("train.export", "trained"))


def _migrate(http: httpx.Client, model: str) -> None:
    while not http.post("/migrate", json={"model": model}).raise_for_status().json()["switched"]:
        pass


@contextmanager
def _service() -> Iterator[httpx.Client]:
    with (
        serving(bentoml()) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as http,
    ):
        yield http
