"""The default recipe on a GPU, against stock. It needs the backbone's weights, but no network."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from bench.data.blots import write_blots
from bench.harness.commands import DINOV2, run
from bench.harness.rows import Row, faster
from embed.embedder import Embedder
from embed.evaluation.labels import find_labelled
from embed.evaluation.metrics import Labelled, retrieval
from embed.model import load_model
from embed.system.console import say
from train.models.catalogue import cached_weights


def measure(weights: Path | None) -> Iterator[Row]:
    file = weights or cached_weights(DINOV2)
    if not file:
        say(f"the default recipe is not checked: give the weights of {DINOV2} with --weights")
        return
    yield against_stock(32, ["--weights", file], ["--device", "cuda", "--minutes", 3])


def against_stock(kinds: int, for_both: Sequence[object], for_run: Sequence[object]) -> Row:
    """The options are for the users' commands."""
    with TemporaryDirectory() as scratch, patch.dict(os.environ, LOOKALIKE_HOME=scratch):
        write_blots(pool := Path(scratch, "pool"), kinds, each=32, seed=0)
        write_blots(unseen := Path(scratch, "unseen"), kinds, each=30, seed=1)
        run("train.export", "--stock", DINOV2, "--name", "stock", *for_both)
        run("train.run", pool, *for_both, *for_run)
        classes = find_labelled(unseen)
        labels = np.unique([*classes.values()], return_inverse=True)[1]
        ours, stock = (
            retrieval(
                Labelled(Embedder(load_model(name), "cpu").embed([*classes]).embeddings, labels)
            )[0]
            for name in ("pool", "stock")
        )
    return faster("the default recipe: P@10, against stock", ours, stock, 1)
