import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.commands import ROOT, TINY, call, python, wait_for
from train import export, run
from train.engine.run_folder import claim, load_run


@pytest.mark.parametrize("method", ["swav", "byol"])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(
    method, patterns, home, capsys
):
    options = [patterns, *TINY, "--recipe", "paper", "--method", method, "--epochs", 8]
    options += ["--hidden-dim", 32, "--checkpoint-seconds", 0]
    checkpoint, steps = home / "runs/patterns/checkpoint.pt", [0]

    def step():
        return torch.load(checkpoint)["step"] if checkpoint.exists() else 0

    for number in (signal.SIGKILL, signal.SIGTERM if method == "swav" else signal.SIGINT):
        command = [sys.executable, "-m", "train.run", *map(str, options)]
        with subprocess.Popen(command, cwd=ROOT) as process:
            wait_for(lambda: step() >= steps[-1] + 7, process)
            process.send_signal(number)
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
        steps.append(step())
    assert steps[-1] < 32

    assert f"resuming at step {steps[-1]} of 32" in call(run.main, capsys, *options)[2]
    assert "resuming" not in call(run.main, capsys, *options)[2]
    resumed, unbroken = (load_run(name).load_checkpoint() for name in ("patterns", "patterns-2"))
    torch.testing.assert_close(resumed["method"], unbroken["method"], rtol=0, atol=0)
    assert not load_run("patterns").cache.exists()

    board = EventAccumulator(str(home / "runs/patterns-2/metrics")).Reload()
    assert [event.step for event in board.Scalars("loss")] == [*range(1, 33)]
    assert {"embedding_spread", "effective_rank"} < {*board.Tags()["scalars"]}
    assert ("prototypes_used" in board.Tags()["scalars"]) == (method == "swav")


def test_a_time_budget_ends_the_run_and_a_broken_image_does_not(patterns, tmp_path, home, capsys):
    images = shutil.copytree(patterns, tmp_path / "images")
    (images / "bad.jpg").write_text("?")
    status, _, notes = call(run.main, capsys, images, *TINY, "--minutes", 0.25, "--epochs", 10**6)
    assert status == 0
    assert notes.count("bad.jpg") == 1
    assert "has finished" in call(run.main, capsys, images, "--name", "images")[2]
    assert json.loads((home / "models/images/manifest.json").read_text())["provenance"]["steps"] > 0


def test_divergence_stops_the_run(patterns, home, capsys):
    status, _, notes = call(run.main, capsys, patterns, *TINY, "--learning-rate", 1e30)
    assert status == 1
    assert "NaN" in notes.splitlines()[-1]
    assert not (home / "models").exists()


def test_a_collapsed_model_is_never_exported(patterns, home, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("train.pretrain.select_result", lambda *_: sys.exit(1))  # as a kill would
        call(run.main, capsys, patterns, *TINY, "--epochs", 1)
    assert call(export.main, capsys, "patterns", "--name", "sound")[0] == 0
    assert "other images or" in call(run.main, capsys, patterns, "--name", "patterns")[2]
    trained = load_run("patterns")
    state = trained.load_checkpoint()
    state["method"]["encoder.backbone.conv1.0.weight"].zero_()
    trained.save_checkpoint(state)
    for main, *arguments in [(export.main, "patterns"), (run.main, patterns, *TINY, "--epochs", 1)]:
        status, _, notes = call(main, capsys, *arguments)
        assert status == 1
        assert "collapsed" in notes.splitlines()[-1]
    assert [model.name for model in (home / "models").iterdir()] == ["sound"]


def test_one_command_at_a_time_works_on_a_run(patterns, capsys):
    with claim("busy"):
        assert "another process" in call(run.main, capsys, patterns, *TINY, "--name", "busy")[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "does not exist"),
        (["empty"], "no images"),
        (["all/dots"], "too few images"),
        (["all", "--backbone", "resnet5O"], "did you mean resnet50"),
        (["all", "--backbone", "resnet50.typo"], "no backbone"),
        (["all", "--weights", "nothing.safetensors"], "does not exist"),
        (["all", "--backbone", "resnet18", "--weights", "all/dots/000.png"], "cannot load"),
        (["all", "--recipe", "paper", "--weights", "all/dots/000.png"], "--pretrained"),
        (["all", "--eval", "all/dots"], "a subfolder for each class"),
        (["all", "--minuts", "3"], "--minutes"),
        (["all", "--minutes", "soon"], "--minutes"),
        (["all", "--minutes", "-1"], "minutes must"),
        (["all", "--method", "simclr"], "simclr"),
        (["all", "--config", "nothing.toml"], "nothing.toml"),
        (["all", "--name", "../up"], "cannot name"),
        (["all", "--backbone", "resnet50", "--width", "2"], "--no-pretrained"),
    ],
)
def test_mistakes_get_one_line(arguments, cause, patterns, tmp_path, home, monkeypatch, capsys):
    (tmp_path / "all").symlink_to(patterns)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    status, _, error = call(run.main, capsys, *arguments)
    assert status != 0
    assert cause in error
    assert error.count("\n") == 1
    assert not [*home.glob("*/*")]


def test_unreachable_weights_get_one_line(patterns, tmp_path):
    with socket.socket() as deaf:  # ours, and not listening
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        done = python("train.run", patterns, HF_HUB_CACHE=str(tmp_path / "hub"), **hub)
    assert done.returncode == 1
    assert "--weights" in done.stderr
    assert done.stderr.count("\n") == 1
