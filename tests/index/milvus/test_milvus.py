"""What is particular to Milvus. Tests that take `name` or `anywhere` run on it too."""

import time

import pytest

from embed.errors import LookalikeError
from index.collection import Collection
from tests.commands import serving
from tests.milvus import MilvusServer
from tests.toy_model import noise, write_noise, write_toy_model


@pytest.mark.parametrize("prototypes", [True, False])
def test_a_copy_answers_as_the_original_does(prototypes, milvus, tmp_path):
    write_toy_model(prototypes=prototypes)
    paths, url = [write_noise(tmp_path / f"in/{n}.png", n) for n in range(300)], milvus.new_url()
    with Collection.create() as local:
        local.add(tmp_path / "in")
        local.upsert('an "upload"', noise(999), {"site": "A"})
        paths[0].unlink()  # nothing is embedded again
        assert local.copy_to(url) == local.copy_to(url) == 301
        with Collection(url) as copy:
            assert copy.clusters() == local.clusters()
            for query in ({"id": "in/0.png"}, {"image": noise(5), "filter": {"site": "A"}}):
                ours, theirs = (each.search(**query)["results"] for each in (local, copy))
                assert theirs == [r | {"score": pytest.approx(r["score"], abs=1e-5)} for r in ours]
            assert copy.original('an "upload"').read_bytes() == noise(999).file.getvalue()
            assert copy.add(tmp_path / "in")["unchanged"] == 299
            with pytest.raises(LookalikeError, match="not on Milvus"):
                copy.outliers()
    write_toy_model("other", seed=1)
    with Collection.create("other") as other, pytest.raises(LookalikeError, match="another model"):
        other.copy_to(url)


def test_a_password_in_the_url_is_refused_and_not_repeated():
    with pytest.raises(LookalikeError, match="LOOKALIKE_MILVUS_TOKEN") as refused:
        Collection("http://me:secret@127.0.0.1:1/name")
    assert "secret" not in str(refused.value)


def test_two_services_share_writes_and_outlast_an_outage(home, tmp_path):
    write_toy_model()
    server, image = MilvusServer(tmp_path / "milvus"), {"image": noise(0).file.getvalue()}
    server.start()
    shared = {"LOOKALIKE_COLLECTION": server.new_url()}
    try:
        with serving(home, **shared) as one, serving(home, **shared) as other:
            one.post("/upsert", files=image, data={"id": "a"}).raise_for_status()
            other.post("/upsert", files=image, data={"id": "b"}).raise_for_status()
            for client in (one, other):
                results = client.post("/search", json={"id": "a"}).json()["results"]
                assert {result["id"] for result in results} == {"a", "b"}
            assert other.get("/image?id=a").content == image["image"]
            assert other.post("/delete", json={"ids": ["a", "c"]}).json() == {"deleted": 1}
            assert one.post("/search", json={"id": "a"}).status_code == 404

            server.kill()
            refused = one.post("/search", json={"id": "b"})
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            server.start()
            deadline = time.monotonic() + 60
            while (answer := one.post("/search", json={"id": "b"})).status_code == 503:
                assert time.monotonic() < deadline
            assert [result["id"] for result in answer.json()["results"]] == ["b"]
    finally:
        server.kill()
