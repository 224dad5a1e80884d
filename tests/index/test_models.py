import json
from dataclasses import replace

import numpy as np
import pytest

from embed.errors import LookalikeError
from embed.system.home import folder_of, names_of
from index.collection import Collection
from index.models import list_models, remove_models
from tests.toy_model import noise, noise_embedding, write_toy_model


def with_run(name, seed, run, settings=None):
    model = write_toy_model(name, seed)
    provenance = model.provenance | {"run": run, "settings": settings or {"seed": 0}}
    replace(model, provenance=provenance).write_manifest(folder_of("model", name))
    (folder := folder_of("run", run)).mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(json.dumps({"settings": {"seed": 0}}))
    (folder / "finished").touch()


def test_only_what_is_unused_and_ours_is_removed(milvus):
    for seed, (name, run) in enumerate(zip("abcdefg", "abcdbfg", strict=True)):
        with_run(name, seed, run, {"seed": 9} if name == "f" else None)
    (folder_of("model", "d") / "notes.txt").write_text("mine")
    with Collection.create("shop", "a") as shop, Collection.create(url := milvus.new_url(), "c"):
        shop.migrate("b")
    listed = {model["name"]: model for model in list_models()["models"]}
    assert [listed[name]["collections"] for name in "abcd"] == [["shop"], ["shop"], [url], []]
    assert listed["a"]["bytes"] == sum(f.stat().st_size for f in folder_of("model", "a").iterdir())
    with pytest.raises(LookalikeError, match="'shop' needs the model 'a'"):
        remove_models(["d", "a"])
    assert [model["name"] for model in remove_models(prune=True)["removed"]] == [*"fed"]
    assert names_of("run") == [*"abcfg"]
    assert [model["name"] for model in list_models()["models"]] == [*"gcba"]
    assert (folder_of("model", "d") / "notes.txt").read_text() == "mine"


def test_a_migration_scores_both_models_on_the_labels(empty):
    labels = np.array([noise_embedding(n, 1)[0] > 0 for n in range(40)])
    metadata = [{"kind": "ab"[int(b)], "n": n, "price": n % 2 / 2} for n, b in enumerate(labels)]
    empty.upsert_many([*map(str, range(40))], map(noise, range(40)), metadata)
    write_toy_model("better", seed=1)
    [scores] = empty.migrate()["scores"]
    assert (scores["field"], scores["images"], scores["before"]["model"]) == ("kind", 40, "toy")
    for when, seed in [("before", 0), ("after", 1)]:
        vectors = np.array([noise_embedding(n, seed) for n in range(40)])
        nearest = np.argsort(-vectors @ vectors.T)[:, 1:11]
        assert scores[when]["p_at_10"] == pytest.approx(100 * np.mean(labels == labels[nearest].T))
