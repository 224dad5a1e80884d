"""Suggestions, suspects, picks and novelty, on kinds of image that we know."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from embed.errors import LookalikeError
from index import cli
from index.analysis.labels import classifier, labeller
from index.analysis.labels.features import Features
from index.analysis.novelty import Novelty
from index.analysis.sample import Sample
from index.collection import Collection
from tests.commands import call
from tests.toy_model import write_toy_model

KINDS = np.random.default_rng(0).integers(256, size=(5, 8, 8, 3))
NAMES = ["=é", True, 7, "d", "e"]


def photos(kinds, seed=1):
    grain = np.random.default_rng(seed).normal(0, 30, size=(len(kinds), 8, 8, 3))
    return (KINDS[kinds] + grain).clip(0, 255).astype(np.uint8)


def fill(collection, kinds, labelled=0, seed=1):
    metadata = [{"a": {"kind": NAMES[k] if n < labelled else None}} for n, k in enumerate(kinds)]
    collection.upsert_many(map(str, range(len(kinds))), photos(kinds, seed), metadata)


def test_suggestions_follow_the_labels_and_are_stored_only_apart(anywhere):
    fill(anywhere, kinds := np.arange(90) % 3, labelled=15)
    found = anywhere.suggest("a.kind")["suggestions"]
    assert {each["id"]: each["label"] for each in found} == {
        str(n): NAMES[kinds[n]] for n in range(15, 90)
    }
    assert anywhere.count({"suggested.a.kind.confidence": {"$exists": True}}) == 0
    anywhere.suggest("a.kind", limit=1, store=True)
    assert anywhere.count({"suggested.a.kind.label": True, "a.kind": None}) == 25
    anywhere.upsert("16", metadata={"a": {"kind": True}})
    assert anywhere.suggest("a.kind", store=True)["total"] == 74
    assert anywhere.count({"suggested.a.kind.label": True}) == 24

    usual, new = (anywhere.classify(photo, "a.kind") for photo in photos([2, 4], seed=2))
    assert usual["labels"][0]["label"] == 7
    assert sum(each["confidence"] for each in usual["labels"]) == pytest.approx(1)
    assert usual["novelty"] < new["novelty"] == 90 / 91


@pytest.mark.parametrize("fitted", [1000, 40])
def test_the_suspects_are_the_flipped_labels(empty, monkeypatch, fitted):
    monkeypatch.setattr(labeller, "_MAX_FITTED", fitted)
    fill(empty, np.arange(120) % 3, labelled=120)
    assert empty.suspects("a.kind")["total"] == 0
    empty.upsert_many(["0", "3", "60"], metadata=[{"a": {"kind": 7}}] * 3)
    found = empty.suspects("a.kind")["suspects"]
    assert {(s["id"], s["label"], s["suggested"]) for s in found} == {
        (i, 7, "=é") for i in ("0", "3", "60")
    }


def test_picks_cover_the_kinds_and_then_what_is_in_doubt(empty):
    kinds = np.array([0, 1] * 40 + [2, 3] * 8)
    fill(empty, kinds, labelled=20)
    assert sorted(kinds[int(image["id"])] for image in empty.pick(4)["images"]) == [0, 1, 2, 3]
    assert {2, 3} <= {kinds[int(image["id"])] for image in empty.pick(3, "a.kind")["images"]}
    assert {int(image["id"]) for image in empty.pick(1000, "a.kind")["images"]} == {*range(20, 96)}


def test_many_images_of_a_new_kind_do_not_hide_each_other(empty, capsys):
    fill(empty, np.arange(200) % 3)
    with Collection.create("new") as new:
        fill(new, np.array([4] * 40 + [0, 1, 2] * 20), seed=2)
        command = "outliers", "--collection", "new", "--against", "default", "--limit", 40, "--json"
        found = json.loads(call(cli.main, capsys, *command)[1])["outliers"]
        assert {int(image["id"]) for image in found} == {*range(40)}
        assert min(image["novelty"] for image in found) > 0.99
        write_toy_model("other", seed=1)
        new.migrate()
        with pytest.raises(LookalikeError, match="another model"):
            new.outliers(against="default")


def blobs(count, seed, spread):
    rng, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, 16))
    kinds = np.arange(count) % 4
    return normalize(centres[kinds] + spread * rng.normal(size=(count, 16))).astype("f4"), kinds


@pytest.mark.parametrize("copies", [1, 3])
def test_a_threshold_of_novelty_is_a_rate_of_false_alarms(copies):
    known = blobs(1000, 1, 0.5)[0].repeat(copies, axis=0)
    novelties = Novelty(Sample([""] * len(known), known))(blobs(4000, 2, 0.5)[0]).novelty
    for rate in (0.01, 0.05, 0.5):
        assert np.mean(novelties >= 1 - rate) == pytest.approx(rate, rel=0.1, abs=0.015)


@pytest.mark.parametrize("spread", [0.8, 1.3, 2])
def test_nine_in_ten_of_the_sure_suggestions_are_right(spread):
    right = []
    for seed in range(1, 9):
        vectors, kinds = blobs(500, seed, spread)
        features = Features(Sample([""] * 500, vectors))(vectors)
        chances = classifier.Classifier(features[:20], kinds[:20])(features[20:])
        right += [*(chances.argmax(axis=1) == kinds[20:])[chances.max(axis=1) >= 0.9]]
    assert np.mean(right) >= 0.9


def test_the_left_out_scores_are_those_of_fitting_again(monkeypatch):
    monkeypatch.setattr(classifier, "_RIDGES", [2])
    monkeypatch.setattr(classifier, "_calibrated", lambda *_: 3)
    vectors, kinds = blobs(24, 1, 1)
    targets, left_out = np.eye(4)[kinds] - 1 / 4, classifier.Classifier(vectors, kinds).left_out
    for n in range(24):
        ridge = Ridge(2, fit_intercept=False).fit(*(np.delete(a, n, 0) for a in (vectors, targets)))
        np.testing.assert_allclose(left_out[n], softmax(3 * ridge.predict(vectors)[n]), atol=1e-4)


def test_what_cannot_be_learnt_from_is_named(empty):
    with pytest.raises(LookalikeError, match="two different images"):
        empty.pick()
    fill(empty, np.arange(4) % 2, labelled=2)
    assert empty.suggest("a.kind")["total"] == 2
    empty.upsert("0", metadata={"tags": [1, 2], "suggested": "mine"})
    for field, cause in [("absent", "has 0"), ("tags", "several values"), ("a.kind", "of yours")]:
        with pytest.raises(LookalikeError, match=cause):
            empty.suggest(field, store=True)
