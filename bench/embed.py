"""Embedding folders, against fastembed, timm and ONNX Runtime, and the command line's overheads."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from shutil import copyfile, rmtree
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from PIL import Image

from bench.harness.commands import DINOV2, RESNET, SMALL_MODEL, run, stock
from bench.harness.environments import run_peer
from bench.harness.rows import Row, faster, smaller
from bench.peers.eager import EagerModel
from embed.decode import decode
from embed.embedder import Embedder
from embed.images.files import find_images
from embed.runtime.session import Session
from embed.system.home import folder_of, unused_name
from embed.system.parallel import CORES, in_lists

_PHOTOS, _SMALL_IMAGES, _BATCH = 160, 50_000, 8


def measure_models(web: Path, camera: Path) -> Iterator[Row]:
    for backbone in (RESNET, DINOV2):
        ours, eager = Embedder(stock(backbone, calibrate=web), "cpu"), EagerModel(backbone)
        with TemporaryDirectory() as scratch:
            eager.write_onnx(Path(scratch, "model.onnx"))
            for kind, source in [("web", web), ("camera", camera)]:
                folder = _copies(Path(scratch, kind), source, _PHOTOS)
                for row in _against_peers(ours, eager, folder, bare=kind == "web"):
                    yield row._replace(name=f"{backbone}, {kind} photos/s, against {row.name}")


def measure_commands(small: Path) -> Iterator[Row]:
    model, name = stock(SMALL_MODEL, 64, small).name, unused_name("bench", "collection")
    with TemporaryDirectory() as scratch:
        folder, out = _copies(Path(scratch, "images"), small, _SMALL_IMAGES), f"{scratch}/out.npz"
        embed = "index", "embed", folder, "--model", model, "--out", out
        add = "index", "add", folder, "--model", model, "--collection", name
        search = "index", "search", find_images(small)[0], "--collection", name

        def one_turn() -> list[float]:
            try:
                return [run(*embed), run(*add), _median(*add), _median(*search)]
            finally:
                rmtree(folder_of("collection", name), ignore_errors=True)

        embedding, adding, again, searching = np.median([one_turn() for _ in range(3)], axis=0)
    yield smaller("seconds to add 50,000 images, against embedding them", adding, embedding, 0.9)
    yield smaller("seconds to add them again, against the first time", again, adding, 100)
    yield smaller("seconds to search them from a cold start", searching, 1, 1)
    for command in ("index", "train.run", "train.export"):
        yield smaller(f"seconds for {command} --help", _median(command, "--help"), 0.3, 1)


def _against_peers(ours: Embedder, eager: EagerModel, folder: Path, bare: bool) -> Iterator[Row]:
    paths = find_images(folder)
    batches = list(in_lists(paths, _BATCH))
    list(ours.stream(paths[:16]))
    rate = _rate(lambda: list(ours.stream(paths)))
    exact = Embedder(replace(ours.model, precisions=["fp32"]), "cpu")
    list(exact.stream(paths[:16]))
    yield faster("our own fp32", rate, _rate(lambda: list(exact.stream(paths))), 1.5)
    if ours.model.provenance["backbone"] == RESNET:
        yield faster("fastembed", rate, run_peer("fastembed", folder.parent, folder), 2)
        if bare:
            yield _against_bare_session(ours, paths)
        return
    session = onnxruntime.InferenceSession(
        folder.parent / "model.onnx", None, ["CPUExecutionProvider"]
    )

    def in_torch(batch: list[Path]) -> object:
        return eager([*map(Image.open, batch)])

    def in_onnx(batch: list[Path]) -> object:
        pixels = eager.prepare([*map(Image.open, batch)]).numpy()
        return session.run(None, {session.get_inputs()[0].name: pixels})

    for name, embed, target in [("eager timm", in_torch, 2), ("fp32 ONNX Runtime", in_onnx, 1.7)]:
        embed(batches[0])
        yield faster(name, rate, _rate(lambda embed=embed: [*map(embed, batches)]), target)  # type: ignore[misc]


def _against_bare_session(ours: Embedder, paths: list[Path]) -> Row:
    """At its best: one image for each core at a time, or one on all cores."""
    pixels = [decode(path, ours.model.preprocessing).pixels[None] for path in paths]
    sessions = {n: Session(ours.model.file(ours.precision), n) for n in (1, CORES)}

    def bare(threads: int) -> float:
        with ThreadPoolExecutor(CORES // threads) as pool:
            return _rate(lambda: list(pool.map(sessions[threads], pixels)))

    # In turns, since the difference is smaller than the machine's drift.
    turns = [[_rate(lambda: list(ours.stream(paths))), bare(1), bare(CORES)] for _ in range(7)]
    whole, *alone = np.median(turns, axis=0)
    return faster("our bare session", whole, max(alone), 0.9)


def _rate(embed_all: Callable[[], object]) -> float:
    started = time.perf_counter()
    embed_all()
    return _PHOTOS / (time.perf_counter() - started)


def _median(*command: object) -> float:
    return float(np.median([run(*command) for _ in range(5)]))


def _copies(folder: Path, source: Path, count: int) -> Path:
    folder.mkdir()
    for number, path in enumerate(islice(cycle(find_images(source)), count)):
        copyfile(path, folder / f"{number}{path.suffix}")
    return folder
