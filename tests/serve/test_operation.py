"""The service as it is deployed: built, fuzzed, overloaded and stopped."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.commands import ROOT, serving, succeed
from tests.toy_model import write_toy_model

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def bento(photos, tmp_path_factory):
    """The built bento, served from outside the checkout on a home of its own."""
    folder = tmp_path_factory.mktemp("bento")
    home, store = folder / "home", folder / "home.bentoml"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKALIKE_HOME", str(home))
        write_toy_model()
        succeed("index", "add", photos[0].parent)
    succeed("bentoml", "build", BENTOML_HOME=str(store), BENTOML_DO_NOT_TRACK="True")
    with serving(home, "lookalike:latest", cwd=folder) as client:
        [client.built] = store.glob("bentos/lookalike/*/")
        yield client


def test_the_bento_searches_and_holds_neither_torch_nor_data(bento, photos):
    found = bento.post("/search", files={"image": photos[5].read_bytes()}).json()
    assert found["results"][0]["id"] == "photos/5.png"
    sources = bento.built / "src"
    assert {path.name for path in sources.glob("*/")} == {"embed", "index", "serve"}
    assert (sources / "serve/page.js").read_text() == (ROOT / "serve/page.js").read_text()
    requirements = (bento.built / "env/python/requirements.txt").read_text()
    assert "faiss-cpu" in requirements
    assert "torch" not in requirements
    assert "BENTOML_HOST" in (bento.built / "env/docker/Dockerfile").read_text()
    sockets = psutil.Process(bento.process.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_schemathesis_finds_the_document_true_and_no_500(bento, tmp_path):
    # 503 is how a model or a collection that a request makes up is refused.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "503"]\n'
    )
    checks = "status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [BIN / "schemathesis", "run", f"{bento.base_url}/docs.json", "--seed=0"]
    command += [f"--checks=not_a_server_error,{checks}", "--max-response-time=10"]
    command += [f"--max-examples={os.environ.get('FUZZ_EXAMPLES', 10)}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout
    workers = psutil.Process(bento.process.pid).children(recursive=True)
    assert max(worker.memory_info().rss for worker in workers) < 2**29


def begin_search(client, stack):
    """Send all of a request but its last byte."""
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
    connection.settimeout(30)
    head = b"POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 22\r\n\r\n"
    connection.sendall(head + b'{"id": "photos/1.png"')
    return connection


def test_overload_is_refused_and_sigterm_finishes_what_is_in_flight(bento, photos):
    bento.post("/upsert", files={"image": photos[1].read_bytes()}, data={"id": "photos/1.png"})
    with ExitStack() as stack:
        waiting = [begin_search(bento, stack) for _ in range(256)]
        time.sleep(3)
        refused = bento.post("/search", json={"id": "photos/1.png"})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert bento.get("/info").is_success

        bento.process.terminate()
        time.sleep(1)
        for connection in waiting:
            connection.sendall(b"}")
        assert {connection.recv(12) for connection in waiting} == {b"HTTP/1.1 200"}
    assert bento.process.wait(30) == 0
