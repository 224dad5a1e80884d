import pytest

from index.collection import Collection
from index.local.ann import snapshot
from tests.milvus import MilvusServer
from tests.toy_model import write_toy_model


@pytest.fixture
def empty():
    write_toy_model()
    with Collection.create() as collection:
        yield collection


@pytest.fixture(scope="session")
def milvus(tmp_path_factory):
    server = MilvusServer(tmp_path_factory.mktemp("milvus"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(params=["local", "milvus"])
def name(request):
    """Of a collection that is yet to be made, on each of the stores."""
    return "default" if request.param == "local" else request.getfixturevalue("milvus").new_url()


@pytest.fixture
def anywhere(name):
    write_toy_model()
    with Collection.create(name) as collection:
        yield collection


@pytest.fixture
def compress_early(monkeypatch):
    monkeypatch.setattr(snapshot, "EXACT_UP_TO", 40)
