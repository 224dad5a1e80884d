import pytest

from index import snapshot
from index.collection import Collection
from tests.toy_model import write_toy_model


@pytest.fixture
def empty():
    write_toy_model()
    with Collection.create() as collection:
        yield collection


@pytest.fixture
def compress_early(monkeypatch):
    monkeypatch.setattr(snapshot, "EXACT_UP_TO", 40)
