import http.client
import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import bentoml
import numpy as np
import psutil
import pytest

from tests.commands import serving, succeed, wait_for
from tests.toy_model import DIM, expected_embedding, noise, write_toy_model


@pytest.mark.filterwarnings("ignore")
def test_bentomls_own_client(client, photos):
    with bentoml.SyncHTTPClient(str(client.base_url)) as bento:
        embedded = bento.embed(images=photos[:3])
        by_image = bento.search(image=photos[4], k=3)
        assert (
            bento.search(id="photos/4.png", k=3)["results"][1]["id"] == by_image["results"][1]["id"]
        )
        assert len(bento.assign(image=photos[4], k=2)["clusters"]) == 2
        assert bento.upsert(id="123", image=photos[0], metadata={"n": 1}) == {"id": "123"}
        assert [r["id"] for r in bento.search(image=photos[4], filter={"n": 1})["results"]] == [
            "123"
        ]
        assert bento.delete(ids=["123"]) == {"deleted": 1}
    assert (embedded["model"], embedded["dim"]) == ("toy", DIM)
    np.testing.assert_allclose(
        embedded["embeddings"], [*map(expected_embedding, photos[:3])], atol=1e-5
    )
    assert by_image["results"][0] == {
        "id": "photos/4.png",
        "score": pytest.approx(1),
        "metadata": {},
    }


def test_no_answer_depends_on_the_user_agent(client):
    for agent in ("curl", "BentoML HTTP Client/1.4"):
        fields, headers = {"id": (None, "photos/4.png")}, {"user-agent": agent}
        assert client.post("/search", files=fields, headers=headers).is_success


def test_bentomls_access_log_tracing_and_cors_work_once_turned_on(home, photos):
    write_toy_model()
    shop, image = "https://shop.test", {"images": photos[0].read_bytes()}
    cors = {"enabled": True, "access_control_allow_origins": [shop]}
    cors["access_control_allow_methods"] = ["POST"]
    settings = {"logging": {"access": {"enabled": True}}, "tracing": {"sample_rate": 1.0}}
    settings["http"] = {"cors": cors}
    overrides = json.dumps({"services": {"lookalike": settings}})
    with serving(home, BENTOML_CONFIG_OVERRIDES=overrides) as client:
        asking = {"origin": shop, "access-control-request-method": "POST"}
        assert client.options("/embed", headers=asking).is_success
        trace = {"origin": shop, "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        answer = client.post("/embed", files=image, headers=trace)
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (200, shop)
        assert client.get("/info", headers={"origin": "https://other.test"}).status_code == 403
        logged = rf"path=/embed.*status=200.*trace={'ab' * 16}"
        wait_for(lambda: re.search(logged, client.log.read_text()), client.process, seconds=10)


def test_the_access_log_works_without_tracing(home):
    write_toy_model()
    overrides = json.dumps({"services": {"lookalike": {"logging": {"access": {"enabled": True}}}}})
    with serving(home, BENTOML_CONFIG_OVERRIDES=overrides) as client:
        assert client.get("/info").is_success
        logged = r"path=/info.*status=200"
        wait_for(lambda: re.search(logged, client.log.read_text()), client.process, seconds=10)


def test_concurrent_callers_each_get_their_own_answer(client, photos):
    def nearest(path):
        return client.post("/search", files={"image": path.read_bytes()}).json()["results"][0]["id"]

    with ThreadPoolExecutor(8) as pool:
        assert [*pool.map(nearest, photos * 3)] == [f"photos/{path.name}" for path in photos * 3]


def test_a_url_or_a_path_is_never_opened(client, photos):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        trap.setblocking(False)
        for text in (f"http://127.0.0.1:{trap.getsockname()[1]}/a.png", str(photos[0])):
            for route, field in [("/embed", "images"), ("/search", "image"), ("/assign", "image")]:
                value = [text] if field == "images" else text
                bodies = {"files": {field: (None, text)}}, {"json": {field: value}}
                for prefix, body in product(["", "/bentoml"], bodies):
                    response = client.post(prefix + route, **body)
                    assert response.status_code == 400
                    assert "never opened" in response.json()["error"]
        with pytest.raises(BlockingIOError):
            trap.accept()


MALFORMED = {"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}}


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("POST /embed", {}, 400, "upload one or more"),
        ("POST /embed", {"files": {"images": ("a.jpg", b"")}}, 400, "a.jpg: the file is empty"),
        ("POST /embed", {"files": {"images": ("a" * 999, b"text")}}, 400, "not a JPEG"),
        ("POST /embed", {"files": [("images", b"x")] * 257}, 400, "256"),
        ("POST /embed", MALFORMED, 400, "multipart"),
        ("POST /assign", {}, 400, "upload a file"),
        ("POST /search", {"json": {}}, 400, "exactly one"),
        ("POST /search_many", {"json": {"ids": ["a"] * 11, "k": 10_000}}, 400, "100,000"),
        ("POST /search", {"json": [1]}, 400, "object"),
        ("POST /search", {"content": b"[" * 99_999}, 400, "JSON"),
        ("POST /search", {"content": b" " * 2**21}, 413, "1 MiB"),
        ("POST /search", {"content": b'{"vector": [NaN]}'}, 400, "finite"),
        ("POST /search", {"json": {"vector": [1, 2]}}, 400, f"{DIM} numbers"),
        (
            "POST /search",
            {"json": {"id": "photos/1.png", "k": 10**30}},
            400,
            "k: Input should be less than or equal to 10000",
        ),
        ("POST /search", {"json": {"id": "photos/1.png", "kk": 1}}, 400, "kk"),
        ("POST /search", {"files": {"id": (None, "123")}}, 404, "'123'"),
        ("POST /search", {"files": [("image", b"x")] * 2}, 400, "one image"),
        ("POST /embed", {"files": {"images": noise(0).file.getvalue()[:99]}}, 400, "truncated"),
        ("POST /embed", {"files": {"images": b"P6 99999 99999 255 "}}, 400, "over the limit"),
        (
            "POST /embed",
            {"headers": {"content-type": "application/vnd.bentoml+pickle"}},
            400,
            "JSON",
        ),
        ("POST /search", {"files": {"filter": (None, "{")}}, 400, "filter must be JSON"),
        ("POST /search", {"json": {"id": "a", "filter": {"a": {"$x": 1}}}}, 400, "no operator"),
        ("POST /upsert", {"json": {"id": "a"}}, 400, "an image, metadata or both"),
        ("POST /upsert", {"json": {"id": "../x", "metadata": {}}}, 404, "'../x'"),
        ("POST /upsert", {"json": {"id": "a", "metadata": {"a": "x" * 70_000}}}, 400, "64 KiB"),
        ("POST /delete", {"json": {"ids": "a"}}, 400, "list"),
        ("POST /delete", {"content": b'{"ids": [' + b"1," * 2**21 + b"1]}"}, 413, "values"),
        ("POST /metadata", {"files": {"csv": b"a,b\n1,2"}}, 400, "no cell names"),
        ("POST /migrate", {"json": {"model": "../toy"}}, 400, "cannot name a model"),
        ("POST /v1/embeddings", {"json": {"input": "http://127.0.0.1/a"}}, 400, "never opened"),
        ("POST /v1/embeddings", {"json": {"input": "data:;base64,é"}}, 400, "base64"),
        ("GET /image?id=/etc/passwd", {}, 404, "no image has"),
        ("GET /thumbnail?id=a&id=b", {}, 400, "twice"),
        ("GET /duplicates?against=../default", {}, 404, "no collection"),
        ("GET /embed", {}, 405, "POST"),
        ("GET /nothing", {}, 404, "no such route"),
        ("GET /cluster", {}, 400, "id"),
        ("GET /cluster?id=99", {}, 404, "cluster 99"),
        (f"GET /cluster?id={10**30}", {}, 400, "id: Input"),
        ("GET /clusters?limit=-1", {}, 400, "limit"),
        *(
            ("GET /info", {"headers": {name: "127.0.0.1"}}, 403, "proxy")
            for name in ("Forwarded", "Via", "X-Real-IP", "X-Forwarded-Host", "X-Forwarded-For")
        ),
        ("GET /info", {"headers": {"host": "example.test"}}, 403, "this machine"),
        ("GET /info", {"headers": {"origin": "http://example.test"}}, 403, "this machine"),
    ],
)
def test_a_refusal_names_its_cause(client, request_line, body, status, cause):
    response = client.request(*request_line.split(), **body)
    assert response.status_code == status
    error = response.json()["error"]
    assert cause in (error["message"] if "/v1/" in request_line else error)


def test_a_huge_body_is_refused_before_it_is_sent(client):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=10)
    connection.request("POST", "/embed", headers={"content-length": str(2**40)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_proxy_that_adds_no_header_is_refused_too(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as nginx:
        nginx.sendall(b"GET /info HTTP/1.0\r\nHost: 127.0.0.1:3000\r\nConnection: close\r\n\r\n")
        assert nginx.recv(12) == b"HTTP/1.1 403"


def test_it_listens_on_loopback_and_reports_to_nobody(client):
    sockets = [s for child in psutil.Process().children(True) for s in child.net_connections()]
    listening = [s.laddr for s in sockets if s.status == "LISTEN"]
    assert client.base_url.port in {address.port for address in listening}
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert "Tracking Payload" not in client.log.read_text()
    assert client.get("/").headers["content-security-policy"].startswith("default-src 'none'")


def test_with_a_key_from_an_empty_home_to_a_collection(home, photos):
    image = {"images": photos[0].read_bytes()}
    with serving(home, LOOKALIKE_API_KEY="sesame") as client:
        assert client.get("/info", headers={"authorization": "Bearer x"}).status_code == 401
        for path in ("/", "/metrics", "/docs.json", "/schema.json", "/thumbnail?id=a"):
            assert client.get(path).status_code == 401
        assert client.get("/v1/models").json()["error"]["code"] == "invalid_api_key"
        assert client.get("/readyz").status_code == 503
        client.headers["authorization"] = "Bearer sesame"
        for response in (client.post("/embed", files=image), client.get("/clusters")):
            assert response.status_code == 503
            assert "lookalike-train" in response.json()["error"]
        assert client.get("/v1/models").json()["error"]["type"] == "server_error"
        assert "lookalike-train" in client.log.read_text()

        write_toy_model()
        assert client.post("/embed", files=image).json()["model"] == "toy"
        assert client.get("/readyz").status_code == 200
        assert "lookalike-index add" in client.get("/clusters").json()["error"]

        succeed("index", "add", photos[0].parent)
        assert client.get("/info").json()["collection"]["images"] == 30
        shutil.rmtree(home / "collections")
        write_toy_model("newer", seed=1)
        succeed("index", "add", photos[0].parent)
        assert client.post("/embed", files=image).json()["model"] == "newer"
