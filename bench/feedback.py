"""Learning from a few clicks, through a collection's own methods, as means of three draws.

Images whose labels or marks are given are left out of each score.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bench.data.crops import filled
from bench.harness.commands import DINOV2, stock
from bench.harness.environments import run_peer
from bench.harness.remembered import remembered
from bench.harness.rows import Row, faster, smaller
from embed.errors import LookalikeError
from embed.evaluation.labels import find_labelled
from embed.model import Model, load_model
from embed.outputs import Vectors
from index.collection import Collection

Numbers = np.ndarray

_DRAWS, _QUERIES, _WITHHELD = 3, 150, 5
_LABELS_A_CLASS, _FLIPPED = 5, 0.05


class Set(NamedTuple):
    model: Model
    ours: Vectors
    stock: Vectors
    labels: Numbers
    collection: Collection  # whose ids are the images' numbers


def measure(folders: list[Path], models: list[str]) -> Iterator[Row]:
    if len(folders) != len(models):
        raise LookalikeError("give a --model for each set")
    all_sets = defaultdict(list)
    for folder, model in zip(folders, map(load_model, models), strict=True):
        classes = find_labelled(folder / "eval")
        labels = np.unique([*classes.values()], return_inverse=True)[1]
        ours, theirs = (remembered(each, [*classes]) for each in (model, stock(DINOV2)))
        with filled(model, ours) as collection:
            data, draws = Set(model, ours, theirs, labels, collection), defaultdict(list)
            for part in (_feedback, _suggestions, _picks, _novelty):
                for seed in range(_DRAWS):
                    for row in part(data, np.random.default_rng(seed)):
                        draws[row.name].append(row)
            for row in _suspects(data):
                draws[row.name].append(row)
        for name, rows in draws.items():
            all_sets[name].append(row := _mean(rows))
            yield row._replace(name=f"{folder.name}: {name}")
    yield from (_mean(rows)._replace(name=f"all: {name}") for name, rows in all_sets.items())


def _mean(rows: list[Row]) -> Row:
    name, target = rows[0].name, rows[0].target
    ours, peer = np.mean([(row.ours, row.peer) for row in rows], axis=0).tolist()
    return (smaller if "errors" in name or "alarms" in name else faster)(name, ours, peer, target)


def _row(name: str, ours: Any, peer: Any, target: float = 1) -> Row:
    """In percent. The ratio waits for the mean."""
    return Row(name, 100 * float(np.mean(ours)), 100 * float(np.mean(peer)), 0, target)


def _feedback(data: Set, rng: np.random.Generator) -> Iterator[Row]:
    cosines, labels = data.ours @ data.ours.T, data.labels
    first_tens = np.argsort(-cosines)[:, 1:11]
    mistaken = np.flatnonzero((labels != labels[first_tens].T).any(axis=0))
    errors = defaultdict(list)

    def next_ten(query: int, marked: Numbers, name: str) -> None:
        like, unlike = (
            marked[labels[marked] == labels[query]],
            marked[labels[marked] != labels[query]],
        )
        found = data.collection.search(
            id=str(query),
            like=map(str, like),
            unlike=map(str, unlike),
            exclude=map(str, [query, *like]),
        )
        rankings = {"ours": np.array([int(result["id"]) for result in found["results"]])}
        for rule in (_plain, _rocchio, _best_score):
            scores = rule(cosines[query], cosines[like], cosines[unlike]).copy()
            scores[[query, *marked]] = -np.inf
            rankings[rule.__name__] = np.argsort(-scores)[:10]
        for rule_name, ranking in rankings.items():
            errors[name, rule_name].append(labels[ranking] != labels[query])

    for query in rng.permutation(mistaken)[:_QUERIES]:
        next_ten(query, first_tens[query], "ten")
    for query in rng.permutation(len(labels))[:_QUERIES]:
        next_ten(query, rng.choice(first_tens[query], 1), "one")
    ours = errors["ten", "ours"]
    yield _row("errors after ten marks, against none", ours, errors["ten", "_plain"], 1.5)
    yield _row("errors after ten marks, against Rocchio", ours, errors["ten", "_rocchio"])
    yield _row("errors after ten marks, against best score", ours, errors["ten", "_best_score"])
    yield _row(
        "errors after one mark, against none", errors["one", "ours"], errors["one", "_plain"]
    )


def _plain(query: Vectors, like: Vectors, unlike: Vectors) -> Vectors:
    return query


def _rocchio(query: Vectors, like: Vectors, unlike: Vectors) -> Vectors:
    """With the weights of Manning, Raghavan and Schütze."""
    liked, unliked = (marks.sum(axis=0) / max(1, len(marks)) for marks in (like, unlike))
    return np.asarray(query + 0.75 * liked - 0.15 * unliked)


def _best_score(query: Vectors, like: Vectors, unlike: Vectors) -> Vectors:
    """Qdrant's order: by the nearest liked image, unless an unliked one is nearer still."""
    liked, unliked = np.vstack([query, like]).max(axis=0), unlike.max(axis=0, initial=-1)
    return np.asarray(np.where(liked > unliked, liked, -2 - unliked))


def _suggested(data: Set, given: Numbers) -> tuple[Numbers, Numbers]:
    """For the other images: whether each suggestion is wrong, and its confidence."""
    _label(data, given, data.labels[given])
    found = data.collection.suggest("label")["suggestions"]
    wrong = [each["label"] != data.labels[int(each["id"])] for each in found]
    return np.array(wrong), np.array([each["confidence"] for each in found])


def _label(data: Set, images: Numbers, labels: Numbers) -> None:
    data.collection.upsert_many(map(str, range(len(data.labels))), unset=["label"])
    data.collection.upsert_many(map(str, images), metadata=[{"label": each} for each in labels])


def _suggestions(data: Set, rng: np.random.Generator) -> Iterator[Row]:
    members = (np.flatnonzero(data.labels == label) for label in np.unique(data.labels))
    given = np.concatenate([rng.permutation(each)[:_LABELS_A_CLASS] for each in members])
    wrong, confidences = _suggested(data, given)
    regression = LogisticRegression(C=100, max_iter=300).fit(data.stock[given], data.labels[given])
    theirs = np.delete(regression.predict(data.stock) != data.labels, given)
    yield _row("errors of suggestions, against logistic regression", wrong, theirs)
    if (sure := confidences >= 0.9).any():
        yield _row("right of those given 0.9, against 90", ~wrong[sure], 0.9)
    yield _row("suggestions given 0.9, against all", sure, 1, 0)


def _picks(data: Set, rng: np.random.Generator) -> Iterator[Row]:
    """Two a class, and then as many more for that field."""
    count, shuffled = 2 * (data.labels.max() + 1), rng.permutation(len(data.labels))

    def picked(field: str | None) -> Numbers:
        return np.array([int(each["id"]) for each in data.collection.pick(count, field)["images"]])

    typical, random = (_suggested(data, each)[0] for each in (picked(None), shuffled[:count]))
    yield _row("errors after labelling picks, against random ones", typical, random)
    more = np.concatenate([shuffled[:count], picked("label")])
    telling, random = (_suggested(data, each)[0] for each in (more, shuffled[: 2 * count]))
    yield _row("errors after picks for the field, against random ones", telling, random)


def _suspects(data: Set) -> Iterator[Row]:
    """Both lists are judged by their F1."""
    count, classes = len(data.labels), data.labels.max() + 1
    noisy = np.tile(data.labels, (_DRAWS, 1))
    for seed, labels in enumerate(noisy):
        flipped = (rng := np.random.default_rng(seed)).permutation(count)[: round(_FLIPPED * count)]
        labels[flipped] = (labels[flipped] + rng.integers(1, classes, len(flipped))) % classes
    with TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "data.npz"), vectors=data.stock, labels=noisy)
        issues = run_peer("cleanlab", file)
    for labels, theirs in zip(noisy, issues, strict=True):
        _label(data, np.arange(count), labels)
        ours = [int(each["id"]) for each in data.collection.suspects("label", None)["suspects"]]
        wrong = labels != data.labels
        scores = (2 * wrong[each].sum() / (len(each) + wrong.sum()) for each in (ours, theirs))
        yield _row("F1 of suspects, against cleanlab", next(scores), next(scores))


def _novelty(data: Set, rng: np.random.Generator) -> Iterator[Row]:
    """Half of the images are known, but for one class. The model has seen it, without labels."""
    half = rng.random(len(data.labels)) < 0.5
    with filled(data.model, data.ours[~half]) as new:
        for withheld in rng.permutation(data.labels.max() + 1)[:_WITHHELD]:
            is_known, is_new = half & (data.labels != withheld), data.labels[~half] == withheld
            with filled(data.model, data.ours[is_known]) as known:
                found = new.outliers(None, against=known)["outliers"]
            order = [int(each["id"]) for each in found]
            ours = 1 - roc_auc_score(is_new[order], -np.arange(len(order)))
            nearest = (data.stock[~half] @ data.stock[is_known].T).max(axis=1)
            theirs = 1 - roc_auc_score(is_new, -nearest)
            yield _row("errors (1 − AUROC) on a new class, against kNN", ours, theirs)
            alarms = np.array([each["novelty"] >= 0.95 for each in found])[~is_new[order]]
            yield _row("false alarms at a novelty of 0.95, against 5", alarms, 0.05, 0.8)
