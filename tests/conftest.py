import gc
import os
import shutil
import signal

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from train.sample import write_sample

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

gc.set_threshold(100_000)  # as the commands do, but before torch is imported

# The commands would take Ctrl-C over when a test imports them.
signal.signal(signal.SIGINT, lambda *arguments: signal.default_int_handler(*arguments))

for name in [name for name in os.environ if name.startswith("LOOKALIKE_")]:
    del os.environ[name]
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (else other tests starve its workers)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """72 images in six classes. Do not change them: copy them first."""
    folder = tmp_path_factory.mktemp("images") / "patterns"
    write_sample(folder, each=12, side=32)
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
