import base64
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
from PIL import ExifTags, Image
from prometheus_client.parser import text_string_to_metric_families
from pyarrow import parquet

from tests.commands import succeed
from tests.toy_model import expected_embedding, noise


@pytest.fixture
def upsert(client):
    ids = []

    def upsert(image_id, content, **metadata):
        ids.append(image_id)
        fields = {"id": image_id, "metadata": json.dumps(metadata)}
        response = client.post("/upsert", files={"image": content}, data=fields)
        assert response.json() == {"id": image_id}

    yield upsert
    client.post("/delete", json={"ids": ids})


@pytest.mark.parametrize("image_id", ["123", "null", "../x", '"é" <b>/?#&', "a\0b"])
def test_an_id_is_only_a_key(client, upsert, image_id):
    content = noise(100).file.getvalue()
    upsert(image_id, content, site="A")
    found = client.post("/search", json={"id": image_id, "filter": {"site": "A"}}).json()
    assert [(r["id"], r["metadata"]) for r in found["results"]] == [(image_id, {"site": "A"})]
    original = client.get("/image", params={"id": image_id})
    assert (original.content, original.headers["content-type"]) == (content, "image/png")


def test_an_upsert_merges_unsets_and_replaces(client, upsert):
    upsert("a", noise(100).file.getvalue(), site="A", year=2020)
    for change, expected in [
        ({"metadata": {"n": 1}, "unset": ["year"]}, {"site": "A", "n": 1}),
        ({"metadata": {"n": 2}, "replace": True}, {"n": 2}),
    ]:
        client.post("/upsert", json={"id": "a", **change}).raise_for_status()
        [result] = client.post("/search", json={"id": "a", "k": 1}).json()["results"]
        assert result["metadata"] == expected


def test_the_workers_and_the_command_line_see_each_others_writes(client, upsert, photos):
    def nearest(_):  # a new connection, which either worker may take
        url, query = f"{client.base_url}/search", {"id": "photos/3.png", "k": 3, "min_score": 0.999}
        return {r["id"] for r in httpx.post(url, json=query, trust_env=False).json()["results"]}

    home = {"LOOKALIKE_HOME": str(client.home)}
    upsert("twin", photos[3].read_bytes())
    assert "twin" in succeed("index", "search", photos[3], **home)
    [group] = client.get("/duplicates").json()["groups"]
    assert (group["ids"], group["members"][1]["differs"]) == (
        ["photos/3.png", "twin"],
        ["identical"],
    )
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(nearest, range(8))] == [{"photos/3.png", "twin"}] * 8
        succeed("index", "remove", "twin", **home)
        assert [*pool.map(nearest, range(8))] == [{"photos/3.png"}] * 8


def test_a_bad_image_fails_only_its_own_request(client, photos):
    def embed(number):
        content = photos[number].read_bytes() if number % 3 else b"junk"
        return client.post("/embed", files={"images": content})

    with ThreadPoolExecutor(15) as pool:
        for number, response in enumerate(pool.map(embed, range(30))):
            assert response.status_code == (200 if number % 3 else 400)
            for embedding in response.json().get("embeddings", []):
                np.testing.assert_allclose(embedding, expected_embedding(photos[number]), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 0}])
def test_openais_own_client(client, photos, options):
    uris = [f"data:image/png;base64,{base64.b64encode(p.read_bytes()).decode()}" for p in photos]
    with openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="none") as api:
        answer = api.embeddings.create(
            model="any", input=uris[:3], extra_body={"modality": "image"}, **options
        )
    expected = [*map(expected_embedding, photos[:3])]
    np.testing.assert_allclose([each.embedding for each in answer.data], expected, atol=1e-5)


def test_openais_client_lists_the_model_and_reads_errors(client):
    with openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="none") as api:
        [model] = api.models.list()
        assert openai.types.Model.model_validate(model.to_dict()).id == "toy"
        assert 0 <= time.time() - model.created < 3600
        for options, status, cause, param in [
            ({}, 400, "text is not embedded", None),
            ({"dimensions": 5}, 400, "dimensions must be 12", None),
            ({"encoding_format": "int8"}, 400, "'float' or 'base64'", "encoding_format"),
            ({"extra_headers": {"Via": "proxy"}}, 403, "LOOKALIKE_API_KEY", None),
        ]:
            with pytest.raises(openai.APIStatusError) as refused:
                api.embeddings.create(model=model.id, input="a cat", **options)
            error = refused.value
            assert (error.status_code, error.param) == (status, param)
            assert error.type == "invalid_request_error"
            assert cause in openai.types.ErrorObject.model_validate(error.body).message


def test_a_hundred_megapixels_give_an_upright_thumbnail_without_exif(client, upsert):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "a secret"
    Image.new("L", (14_400, 7200)).save(photo := io.BytesIO(), "JPEG", exif=exif)
    upsert("large", photo.getvalue())
    content = client.get("/thumbnail", params={"id": "large", "size": 100}).content
    with Image.open(io.BytesIO(content)) as thumbnail:
        assert (thumbnail.size, dict(thumbnail.getexif())) == ((50, 100), {})
    assert b"secret" not in content


def test_a_sheet_an_export_and_a_migration(client, upsert, photos):
    upsert("x.png", noise(100).file.getvalue())
    sheet = {"csv": "file;n\nx.png;1,5\n"}
    counts = client.post("/metadata", files=sheet, data={"key": "file"}).json()
    assert counts == {"key": "file", "matched": 1, "unmatched": []}
    for move, seed in [({"model": "older"}, 1), ({"rollback": True}, 0)]:
        assert client.post("/migrate", json=move).json()["switched"]
        rows = parquet.read_table(io.BytesIO(client.get("/export").content)).to_pylist()
        assert (len(rows), rows[-1]["metadata"]) == (31, '{"n":1.5}')
        np.testing.assert_allclose(
            rows[0]["embedding"], expected_embedding(photos[0], seed), atol=1e-5
        )


def test_metrics_have_stages_and_sizes_but_no_ids(client, photos):
    client.post("/search", files={"image": photos[0].read_bytes()})
    client.get("/private-name")
    client.get("/thumbnail", params={"id": "private-name"})
    text = client.get("/metrics").text
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    stages = {sample.labels["stage"] for sample in samples["lookalike_stage_seconds"]}
    assert stages >= {"receive", "decode", "infer", "search", "encode"}
    assert samples["lookalike_images"][0].value == 30
    assert max(sample.value for sample in samples["lookalike_batch_size"]) >= 1
    assert "private-name" not in text


def test_labels_and_feedback_answer_as_the_commands_do(client, upsert, photos):
    for n in range(12):
        upsert(f"l{n}", noise(100 + n).file.getvalue(), kind="ab"[n % 2])
    marks, image = {"like": ["l0"], "unlike": ["l1"]}, {"image": photos[0].read_bytes()}
    for response, command in [
        (client.get("/suggestions?field=kind"), "suggest --field kind"),
        (client.get("/suspects?field=kind"), "suspects --field kind"),
        (client.get("/pick?field=kind&limit=3"), "pick --field kind --limit 3"),
        (client.post("/search", json=marks), "search --like l0 --unlike l1"),
        (
            client.post("/classify", files=image, data={"field": "kind"}),
            f"classify {photos[0]} --field kind",
        ),
    ]:
        printed = succeed("index", *command.split(), "--json", LOOKALIKE_HOME=str(client.home))
        assert response.json() == json.loads(printed)
