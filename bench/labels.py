"""A run with ten labels a class, against the same set's run without any."""

import csv
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.harness.commands import run
from bench.harness.remembered import remembered
from bench.harness.rows import Row, smaller
from embed.evaluation.labels import find_labelled
from embed.evaluation.metrics import Labelled, retrieval
from embed.model import Model, load_model
from embed.system.home import unused_name

_LABELS_A_CLASS = 10


def measure(folder: Path, without: Model, seeds: list[int]) -> Iterator[Row]:
    """The labels are the pool's if it has any, and else of images that are then not scored."""
    scored = available = find_labelled(folder / "eval")
    if (sheet := folder / "pool-labels.csv").exists():
        _, *rows = csv.reader(sheet.read_text("utf-8").splitlines())
        available = {folder / "pool" / file: label for file, label in rows}
    labels = np.unique([*scored.values()], return_inverse=True)[1]
    for seed in seeds:
        given, name = _drawn(available, seed), unused_name(f"{folder.name}-labels", "run", "model")
        with TemporaryDirectory() as scratch:
            for path in given:
                (place := Path(scratch, available[path])).mkdir(exist_ok=True)
                (place / path.name).symlink_to(path.resolve())
            run("train.run", folder / "pool", "--labels", scratch, "--name", name, "--seed", seed)
        kept = [path not in given for path in scored]
        ours, theirs = (
            100 - retrieval(Labelled(remembered(model, [*scored])[kept], labels[kept]))[0]
            for model in (load_model(name), without)
        )
        yield smaller(f"{folder.name}, draw {seed}: P@10 errors", ours, theirs, 4 / 3)


def _drawn(classes: dict[Path, str], seed: int) -> set[Path]:
    paths, members = [*classes], dict[str, list[Path]]()
    for position in np.random.default_rng(seed).permutation(len(paths)):
        members.setdefault(classes[paths[position]], []).append(paths[position])
    return {path for each in members.values() for path in each[:_LABELS_A_CLASS]}
