import operator

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from embed.errors import LookalikeError
from tests.toy_model import expected_scores, noise

VALUES = [None, True, False, 0, 1, 1.5, -3, 2020, "", "1", "a", "é", "x' OR 1 --", "2020-01-02"]
ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def kind(value):
    return float if type(value) is int else type(value)


def meets(values, wanted):
    """MongoDB's rules, on the values that an image has for one field."""
    [(name, operand)] = (wanted if isinstance(wanted, dict) else {"$eq": wanted}).items()
    match name:
        case "$exists":
            return bool(values) == operand
        case "$in" | "$nin":
            return any(meets(values, each) for each in operand) == (name == "$in")
        case "$ne" | "$not":
            return not meets(values, operand)
    compare = ORDERS.get(name, operator.eq)
    return any(kind(value) is kind(operand) and compare(value, operand) for value in values)


def passes(fields, conditions):
    def holds(key, wanted):
        if key.startswith("$"):
            outcomes = [passes(fields, each) for each in wanted]
            return {"$and": all(outcomes), "$or": any(outcomes), "$nor": not any(outcomes)}[key]
        return meets(fields.get(key, []), wanted)

    return all(holds(*pair) for pair in conditions.items())


def one(keys, operands):
    return st.dictionaries(st.sampled_from(keys), operands, min_size=1, max_size=1)


values = st.sampled_from(VALUES)
tests = (
    one(["$eq", "$ne"], values)
    | one([*ORDERS], st.sampled_from(VALUES[3:]))
    | one(["$in", "$nin"], st.lists(values, max_size=3))
    | one(["$exists"], st.booleans())
)
filters = st.recursive(
    st.dictionaries(
        st.sampled_from(["a", "tags", "deep.b", "cluster", "absent"]),
        values | tests | one(["$not"], tests),
        max_size=2,
    ),
    lambda inner: one(["$and", "$or", "$nor"], st.lists(inner, max_size=3)),
    max_leaves=4,
)


def test_filters_follow_mongodb(anywhere):
    truth = {}

    def store(n):
        a, b, tags = VALUES[n % 14], VALUES[n * 5 % 14], VALUES[n % 11 :][: n % 3]
        anywhere.upsert(str(n), noise(n), {"a": a, "tags": tags, "deep": {"b": b}})
        cluster = int(expected_scores(noise(n).file).argmax())
        truth[str(n)] = {"a": [a], "tags": tags, "deep.b": [b], "cluster": [cluster]}

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(filters)
    def check(conditions):
        for _ in range(2):  # the second time, from what was remembered and one new image
            results = anywhere.search(id="0", k=1000, filter=conditions)["results"]
            assert {r["id"] for r in results} == {i for i in truth if passes(truth[i], conditions)}
            assert anywhere.count(conditions) == len(results)
            store(1 + (next(counter) * 7) % 40)

    counter = iter(range(10**6))
    for n in range(30):
        store(n)
    check()


def nested(key, depth):
    return {key: nested(key, depth - 1)} if depth else {"a": 1}


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ([], "JSON object"),
        ({"a": {"$regex": "x"}}, "no operator"),
        ({"a": {"b": 1}}, '"a.b"'),
        ({"a": [1, 2]}, r"use \$in"),
        ({"a": {"$in": "xy"}}, "takes a list"),
        ({"a": {"$gt": None}}, "number or text"),
        ({"a": float("nan")}, "finite"),
        ({"a": "\ud800"}, "Unicode"),
        ({"a": {"$in": [0] * 10_001}}, "10,000 values"),
        ({"$or": [{}] * 300}, "256 conditions"),
        (nested("$not", 20), "levels"),
    ],
)
def test_a_bad_filter_is_explained(anywhere, conditions, cause):
    anywhere.upsert("a", noise(0))
    with pytest.raises(LookalikeError, match=cause):
        anywhere.search(id="a", filter=conditions)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ([1], "JSON object"),
        ({"cluster": 1}, "another"),
        ({"a": 2**64}, "64 bits"),
        ({"a": "x" * 2**16}, "64 KiB"),
        (nested("a", 20), "levels"),
    ],
)
def test_bad_metadata_stores_nothing(anywhere, metadata, cause):
    with pytest.raises(LookalikeError, match=cause):
        anywhere.upsert("a", noise(0), metadata)
    assert len(anywhere) == 0
