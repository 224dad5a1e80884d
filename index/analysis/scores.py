"""How well a collection's two models follow the labels in its metadata."""

from collections import defaultdict

import numpy as np

from embed.evaluation.metrics import Labelled, retrieval
from index.local import vectors
from index.local.store import Space, Store
from index.metadata import Json

_MAX_FIELDS = 3
_MIN_IMAGES, _MAX_IMAGES = 11, 2000
_MIN_OF_A_CLASS = 20  # that the sample takes, where there are so many


def compare_models(store: Store) -> list[Json]:
    """After a migration, on the fields that the most images have and whose values repeat."""
    query = """SELECT key FROM fields GROUP BY key
               HAVING count(*) = count(DISTINCT row) AND count(*) >= ?
               AND count(DISTINCT value) BETWEEN 2 AND count(*) / 2
               AND NOT max(typeof(value) = 'real')
               ORDER BY max(typeof(value) = 'integer'), count(*) DESC, key LIMIT ?"""
    with store.transaction() as version:
        if not (before := store.space(1 - version.live.side)):
            return []
        fields = store.db.execute(query, (_MIN_IMAGES, _MAX_FIELDS)).fetchall()
        return [*filter(None, (_compared(store, key, before, version.live) for (key,) in fields))]


def _compared(store: Store, field: str, before: Space, after: Space) -> Json:
    query = f"SELECT value, row FROM fields JOIN vectors{before.side} USING (row) WHERE key = ?"
    classes = defaultdict(list)
    for value, row in store.db.execute(query, (field,)):
        classes[value].append(row)
    # Class by class, since a random sample of a catalogue would hold no two photos of a product.
    rng, members = np.random.default_rng(0), [rows for rows in classes.values() if len(rows) > 1]
    if len(members) < 2:
        return {}
    each, rows, labels = max(_MIN_OF_A_CLASS, _MAX_IMAGES // len(members)), [], list[int]()
    for label in rng.permutation(len(members)):
        rows += rng.permutation(members[label])[:each].tolist()
        labels += [label] * (len(rows) - len(labels))
        if len(rows) >= _MAX_IMAGES:
            break

    def scores(space: Space) -> Json:
        p_at_10, mean = retrieval(Labelled(vectors.of_rows(store, space, rows), np.array(labels)))
        return {"model": space.model, "p_at_10": p_at_10, "map": mean}

    return {"field": field, "images": len(rows), "before": scores(before), "after": scores(after)}
