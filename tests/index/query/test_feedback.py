import numpy as np
import pytest
from sklearn.linear_model import Ridge

from embed.errors import LookalikeError
from tests.toy_model import noise, noise_embedding

VECTORS = np.array([*map(noise_embedding, range(40))])


def test_feedback_ranks_as_ridge_regression_does(anywhere):
    ids = [*map(str, range(40))]
    anywhere.upsert_many(ids, map(noise, range(40)), [{"n": n, "sku": n // 2} for n in range(40)])
    for query, like, unlike in [
        ([0], [1, 2], [3]),
        ([], [1], [3, 4]),
        ([0], [], [5]),
        ([], [7], []),
    ]:
        targets = [1] * len(query + like) + [0] * len(unlike)
        weight = Ridge(0.8, fit_intercept=False).fit(VECTORS[query + like + unlike], targets).coef_
        order = [n for n in np.argsort(-VECTORS @ weight) if n not in unlike and n < 30]
        best = [n for place, n in enumerate(order) if n ^ 1 not in order[:place]][:10]
        options = {"like": map(str, like), "unlike": map(str, unlike), "group_by": "sku"}
        found = anywhere.search(*map(noise, query), filter={"n": {"$lt": 30}}, **options)["results"]
        assert [int(result["id"]) for result in found] == best
        cosines = VECTORS[best] @ weight / np.linalg.norm(weight)
        np.testing.assert_allclose([result["score"] for result in found], cosines, atol=1e-5)

    [furthest] = anywhere.search(unlike="0", k=1)["results"]
    assert furthest["id"] == str(np.argmin(VECTORS @ VECTORS[0]))
    many = anywhere.search_many(ids=["8", "9"], like="1", unlike="2")["results"]
    one = anywhere.search(id="9", like="1", unlike="2")["results"]
    assert [result["id"] for result in many[1]] == [result["id"] for result in one]
    for marks, cause in [({"like": "1", "unlike": "1"}, "both"), ({"like": "x"}, "no image has")]:
        with pytest.raises(LookalikeError, match=cause):
            anywhere.search(**marks)
