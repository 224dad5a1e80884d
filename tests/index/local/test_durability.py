"""Kills and a full disk. `KILLS=200 pytest tests/index/test_durability.py` is the long form."""

import json
import os
import random
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from embed.errors import DiskFullError, StorageError
from index.collection import Collection
from tests.commands import ROOT
from tests.toy_model import noise, noise_embedding, write_toy_model

KILLS = int(os.environ.get("KILLS", 8))


@pytest.mark.parametrize("task", ["upsert", "add", "rebuild", "migrate"])
def test_a_kill_loses_nothing_that_was_acknowledged(task, empty, compress_early, tmp_path):
    write_toy_model("other", seed=1, prototypes=False)
    rng, truth = random.Random(task), {str(n): n for n in range(60)}
    for image_id, image in truth.items():
        empty.upsert(image_id, noise(image))
    for kill in range(KILLS // 4):
        command = [
            sys.executable,
            "-m",
            "tests.index.local.writer",
            task,
            str(kill),
            tmp_path / "in",
        ]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
            lines = [child.stdout.readline()]
            time.sleep(rng.uniform(0.02, 0.3))
            assert child.poll() is None
            child.kill()
            lines += child.stdout.readlines()
        pending = {}
        for line in map(json.loads, lines):
            truth, pending = (truth, line) if line else (truth | pending, {})

        with Collection() as collection:
            model = int(collection.model.name == "other")
            query = noise_embedding(0, model)
            found = collection.search(vector=query, k=10_000)["results"]
            scores = {result["id"]: result["score"] for result in found}
            assert len(scores) == len(found) == len(collection)
            for image_id in {*truth, *pending, *scores}:
                allowed = truth.get(image_id), pending.get(image_id, truth.get(image_id))
                expected = [n if n is None else noise_embedding(n, model) @ query for n in allowed]
                matches = [scores.get(image_id) == pytest.approx(e, abs=1e-5) for e in expected]
                assert any(matches)
                truth[image_id] = allowed[matches.index(True)]
            for result in collection.search(vector=query, k=1)["results"]:
                assert result["score"] == pytest.approx(scores[result["id"]], abs=1e-5)
            assert collection._backend._connections.read("PRAGMA integrity_check") == [("ok",)]


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_lock_that_is_never_released_is_not_taken_for_a_full_disk(empty, home, monkeypatch):
    monkeypatch.setattr("index.local.store._LOCK_SECONDS", 0.01)
    with closing(sqlite3.connect(home / "collections/default/collection.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        with Collection() as waiting, pytest.raises(StorageError, match="locked") as raised:
            waiting.delete(["a"])
    assert raised.type is StorageError


def test_a_full_disk_is_named_and_harms_nothing(empty):
    empty.upsert("kept", noise(0))
    large = noise(1)
    large.file.write(bytes(2**25))
    with files_limited_to(2**24), pytest.raises(DiskFullError, match="disk full"):
        empty.upsert("kept", large)
    empty.upsert("later", noise(2))
    with Collection() as reopened:
        results = reopened.search(noise(0))["results"]
    assert [result["id"] for result in results] == ["kept", "later"]
    np.testing.assert_allclose(results[0]["score"], 1, atol=1e-6)
