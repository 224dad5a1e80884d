"""The wheel, installed outside the checkout, on the README's and the docs' own examples."""

import os
import re
import shutil
import subprocess
import sysconfig

import pytest
from PIL import Image

from tests.commands import ROOT, TINY, serving, succeed
from tests.manual import MANUAL, examples

SOURCES = [
    "embed",
    "index",
    "lookalike",
    "serve",
    "train",
    "pyproject.toml",
    "requirements.txt",
    "README.md",
]


@pytest.fixture
def programs(tmp_path):
    """A new environment with the wheel in it, which borrows only the dependencies from ours."""
    (tmp_path / "source").mkdir()
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, tmp_path / "source" / name)
    succeed("build", "--wheel", "--no-isolation", tmp_path / "source")
    succeed("venv", "--without-pip", tmp_path / "env")
    [wheel], target = tmp_path.glob("source/dist/*.whl"), tmp_path / "env/bin/python"
    succeed("pip", "--python", target, "install", "--no-deps", "--no-index", wheel)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(tmp_path / "source")
    return target.parent


def test_the_main_job_and_every_example(programs, patterns, home, tmp_path):
    def run(*command):
        environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "no_proxy": "*"}
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        return done.stdout

    work = tmp_path / "work"
    shutil.copytree(patterns, work / "photos")
    with Image.open(patterns / "dots/003.png") as image:
        image.save(work / "query.jpg")
    assert str(tmp_path) in run("python", "-c", "import index; print(index.__file__)")
    (work / "settings.toml").write_text(*examples("toml"))
    run("lookalike-train", "photos", *TINY, "--epochs", "2", "--config", "settings.toml")
    run("lookalike-index", "add", "photos")
    [conditions] = examples("json")
    assert run("lookalike-index", "search", "query.jpg", "--filter", conditions) == ""

    with serving(home, "serve.service:Lookalike", cwd=work, python=programs / "python") as client:
        assert "Nearest neighbours" in client.get("/static/views/search.js").text
        address = f"localhost:{client.base_url.port}"
        curls = re.findall(r"^curl (.*)", "".join(examples("sh")), re.M)
        assert len(curls) >= 9
        for arguments in curls:
            run("sh", "-c", "curl --fail-with-body " + arguments.replace("localhost:3000", address))
        for code in examples("python"):
            assert run("python", "-c", code.replace("localhost:3000", address))


def test_the_manuals_links_lead_somewhere():
    for page in MANUAL:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
