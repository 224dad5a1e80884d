import pytest

from tests.commands import serving, succeed
from tests.toy_model import write_noise, write_toy_model


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve") / "photos"
    return [write_noise(folder / f"{seed}.png", seed) for seed in range(30)]


@pytest.fixture(scope="package")
def client(photos):
    """Two workers on the 30 photos. A test leaves the collection as it found it."""
    home = photos[0].parents[1] / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKALIKE_HOME", str(home))
        write_toy_model("older", seed=1)
        write_toy_model()
        succeed("index", "add", photos[0].parent)
    with serving(home, LOOKALIKE_WORKERS="2") as client:
        client.home = home
        yield client
