"""Grouped, paged and excluded results, against an exact search in plain Python."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from embed.errors import LookalikeError
from index.query import results
from tests.toy_model import noise, noise_embedding

COUNT = 90
IDS = [f"{n}'\"\\é" if n % 9 == 0 else str(n) for n in range(COUNT)]
VECTORS = np.array([*map(noise_embedding, range(COUNT))])
METADATA = [
    {
        "n": n,
        "sku": n // 3,
        "kind": "rare" * (n % 30 == 0) + "x" * (n // 30),
        "tags": [n % 4, n % 7],
    }
    | ({"some": None if n % 5 == 0 else n % 2 == 0} if n % 3 else {})
    for n in range(COUNT)
]


@pytest.fixture
def shop(anywhere):
    anywhere.upsert_many(IDS, map(noise, range(COUNT)), METADATA)
    return anywhere


def exact(query, below, k, offset, exclude, group_by, min_score):
    kept, seen = [], set()
    for n in np.argsort(-VECTORS @ VECTORS[query]):
        value = METADATA[n].get(group_by)
        groups = {*(value if isinstance(value, list) else [value])} - {None}
        passes = n < below and VECTORS[n] @ VECTORS[query] >= (min_score or -1)
        if passes and IDS[n] not in exclude and not groups & seen:
            kept.append(IDS[n])
            seen |= groups
    return kept[offset : offset + k]


def test_results_equal_an_exact_searchs(shop, monkeypatch):
    monkeypatch.setattr(results, "_MAX_SKIPPED", 5)
    monkeypatch.setattr(results, "_HITS_AT_ONCE", 60)

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(st.integers(0, COUNT - 1), min_size=1, max_size=3),
        st.sampled_from([5, 40, COUNT]),
        st.fixed_dictionaries(
            {
                "k": st.integers(1, 8),
                "offset": st.integers(0, 4),
                "exclude": st.lists(st.sampled_from([*IDS, "absent"]), max_size=20),
                "group_by": st.sampled_from([None, "sku", "kind", "tags", "some"]),
                "min_score": st.sampled_from([None, 0.2]),
            }
        ),
    )
    def check(queries, below, options):
        conditions = {"n": {"$lt": below}} if below < COUNT else None
        found = shop.search_many(vectors=VECTORS[queries], filter=conditions, **options)["results"]
        found += [shop.search(id=IDS[queries[0]], filter=conditions, **options)["results"]]
        expected = [exact(query, below, **options) for query in [*queries, queries[0]]]
        assert [[result["id"] for result in each] for each in found] == expected

    check()


def test_pages_of_identical_images_never_overlap(empty):
    ids = [*map(str, range(400))]
    empty.upsert_many(ids, [noise(0)] * 400)
    pages = (empty.search(id="0", k=5, offset=start)["results"] for start in range(0, 400, 5))
    assert sorted(result["id"] for page in pages for result in page) == sorted(ids)


def test_records_by_id_and_by_filter(shop):
    def listed(conditions):
        found = shop.images(conditions, limit=None)
        searched = shop.search(id="1", k=COUNT, filter=conditions)["results"]
        assert {image["id"] for image in found["images"]} == {result["id"] for result in searched}
        assert found["total"] == shop.count(conditions) == len(searched)
        return {image["id"] for image in found["images"]}

    assert shop.get(IDS[9]) == {"id": IDS[9], "metadata": METADATA[9]}
    assert listed({"id": {"$ne": "1"}}) == {*IDS} - {"1"}
    assert listed({"id": {"$gte": IDS[0], "$lt": IDS[18]}}) == {i for i in IDS if i < IDS[18]}
    shop.upsert("2", metadata={"id": 7})
    assert listed({"id": {"$in": [IDS[9], 7]}}) == {IDS[9], "2"}
    pages = (shop.images(limit=25, offset=start)["images"] for start in range(0, COUNT, 25))
    assert sorted(image["id"] for page in pages for image in page) == sorted(IDS)
    assert shop.delete(filter={"n": {"$gte": 10}}) == {"deleted": COUNT - 10}
    assert listed(None) == {*IDS[:10]}


def test_a_mistaken_filter_says_why_and_deletes_nothing(shop):
    for conditions, note in [
        ({"skew": 1}, "no image has the field 'skew'"),
        ({"sku": "1"}, "the field 'sku' holds numbers, but the filter gives text"),
        (
            {"some": {"$gt": 0}},
            "the field 'some' holds true or false, but the filter gives numbers",
        ),
        ({"id": 1}, "the field 'id' holds text, but the filter gives numbers"),
    ]:
        assert shop.search(id="1", filter=conditions) == {"results": [], "notes": [note]}
        assert shop.images(conditions)["notes"] == shop.delete(filter=conditions)["notes"] == [note]
        with pytest.raises(LookalikeError, match=f"nothing is deleted, since {note}"):
            shop.delete(filter={"$not": conditions})
    assert shop.search(id="1", filter={"sku": 999}) == {"results": []}
    assert shop.search(id="1", group_by="skew")["notes"] == ["no image has the field 'skew'"]
    for arguments in ({}, {"filter": {}}, {"ids": [1]}, {"filter": {"$and": []}}):
        with pytest.raises(LookalikeError):
            shop.delete(**arguments)
    assert len(shop) == COUNT


def test_a_bulk_upsert_lists_broken_images_and_refuses_the_rest_whole(anywhere):
    done = anywhere.upsert_many([*"abcd"], [b"junk", noise(1), "absent.png", noise(3)])
    assert (done["stored"], [image["id"] for image in done["broken"]]) == (2, ["a", "c"])
    assert "not a JPEG" in done["broken"][0]["reason"]
    for arguments, cause in [
        (([*"ee"], [noise(0)] * 2), "twice"),
        (([*"ef"], [noise(0)]), "2 ids, but images has 1"),
        (([*"ef"], [noise(0)] * 2, [{}, {"cluster": 1}]), "another"),
        (([*"bx"], None, [{"n": 1}] * 2), "no image has the id 'x'"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            anywhere.upsert_many(*arguments)
    assert (len(anywhere), anywhere.get("b")["metadata"]) == (2, {})
