"""The service as it is deployed: built, fuzzed, overloaded and stopped."""

import os
import re
import select
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil
import pytest

from tests.commands import ROOT, free_port, serving, succeed, wait_for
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
        client.home = home
        yield client


def test_the_bento_searches_and_holds_neither_torch_nor_data(bento, photos):
    found = bento.post("/search", files={"image": photos[5].read_bytes()}).json()
    assert found["results"][0]["id"] == "photos/5.png"
    sources = bento.built / "src"
    assert {path.name for path in sources.glob("*/")} == {"embed", "index", "lookalike", "serve"}
    assert (
        bento.get("/static/views/map.js").text == (ROOT / "serve/static/views/map.js").read_text()
    )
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


def send(client, stack, path="/search", body=b'{"id": "photos/1.png"}', held_back=0):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
    connection.settimeout(40)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body[: len(body) - held_back])
    return connection


def test_overload_is_refused_on_that_route_alone(bento):
    with ExitStack() as stack:
        database = bento.home / "collections/default/collection.sqlite"
        writer = stack.enter_context(closing(sqlite3.connect(database)))
        writer.execute("BEGIN IMMEDIATE")
        waiting = [send(bento, stack, "/delete", b'{"ids": ["x"]}') for _ in range(257)]
        [refused], _, _ = select.select(waiting, [], [], 30)
        assert re.match(rb"HTTP/1.1 429.*retry-after: 1", refused.recv(999), re.S)
        assert bento.get("/info").is_success
        writer.rollback()
        assert {each.recv(12) for each in waiting if each is not refused} == {b"HTTP/1.1 200"}


def test_stalled_requests_block_neither_others_nor_sigterm(bento, photos):
    bento.post("/upsert", files={"image": photos[1].read_bytes()}, data={"id": "photos/1.png"})
    with ExitStack() as stack:
        stalled, *slow = [send(bento, stack, held_back=1) for _ in range(300)]
        assert send(bento, stack).recv(12) == b"HTTP/1.1 200"

        [worker] = filter(is_listening, psutil.Process(bento.process.pid).children())
        bento.process.terminate()
        wait_for(lambda: not is_listening(worker), bento.process)
        for connection in slow:
            connection.sendall(b"}")  # in turn, since all at once would overfill the queue
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert stalled.recv(12) == b"HTTP/1.1 408"
        assert bento.process.wait(10) == 0


def test_faults_are_logged_and_a_killed_service_frees_its_port(home, photos):
    model, image = write_toy_model(), {"images": photos[0].read_bytes()}
    graph = model.file("fp32").read_bytes()
    model.file("fp32").write_bytes(graph[:99])
    with serving(home) as client:
        assert client.post("/embed", files=image).status_code == 500
        assert re.search(r"POST /embed has failed.*cannot load", client.log.read_text(), re.S)
        assert 'requests_total{route="/embed",status="500"} 1' in client.get("/metrics").text
        model.file("fp32").write_bytes(graph)
        assert client.post("/embed", files=image).is_success

        succeed("index", "add", photos[0].parent)
        with closing(sqlite3.connect(home / "collections/default/collection.sqlite")) as db:
            db.execute("DROP TABLE sizes0")
        assert client.get("/clusters").status_code == 500

        workers = psutil.Process(client.process.pid).children()
        client.process.kill()
        deadline = time.monotonic() + 20
        while any(map(is_at_work, workers)):
            assert time.monotonic() < deadline
        socket.create_server(("127.0.0.1", client.base_url.port)).close()


def test_a_clusters_command_binds_bentoml_host_and_deals_out_the_gpus(home, tmp_path):
    port, log = free_port(), tmp_path / "log"
    command = [sys.executable, "-m", "bentoml_cli._internal.start", "start-http-server"]
    environment = os.environ | {
        "BENTOML_HOST": "127.0.0.2",
        "BENTOML_PORT": str(port),
        "BENTOML_HOME": str(tmp_path / "bentoml"),
        "BENTOML_DO_NOT_TRACK": "True",
        "CUDA_VISIBLE_DEVICES": "5,3",
        "LOOKALIKE_DEVICE": "auto",
    }
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=ROOT, env=environment, stderr=output) as process,
    ):
        try:
            wait_for(lambda: "takes GPU" in log.read_text(), process)
            url = f"http://127.0.0.2:{port}/info"
            foreign = httpx.get(url, headers={"host": "example.test"}, trust_env=False, timeout=60)
        finally:
            process.terminate()
    assert foreign.status_code == 403
    assert "worker 1 takes GPU 5" in log.read_text()


def is_listening(process):
    return any(each.status == "LISTEN" for each in process.net_connections())


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
