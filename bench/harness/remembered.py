"""Embeddings that are kept between runs of a benchmark."""

import hashlib
import os
from pathlib import Path

import numpy as np

from embed.embedder import Embedder
from embed.model import Model
from embed.outputs import Vectors
from embed.system.atomic import atomically
from embed.system.home import home


def remembered(model: Model, paths: list[Path]) -> Vectors:
    """They take minutes, and never change for a model and these files."""
    files = [(os.fsencode(path.resolve()), path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(repr((model.fingerprint, files)).encode()).hexdigest()
    file = home() / "bench" / f"{key}.npy"
    if not file.exists():
        with atomically(file) as draft:
            np.save(draft, Embedder(model, "cpu").embed(paths).embeddings)
    vectors: Vectors = np.load(file)
    return vectors
