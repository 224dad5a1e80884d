"""What every command does about its environment and Ctrl-C."""

import os
import signal
import subprocess
import sys

import pytest

from tests.commands import ROOT, python
from tests.toy_model import write_toy_model


def test_a_count_of_cores_may_be_a_fraction_but_not_a_word(patterns):
    write_toy_model()
    assert python("index", "add", patterns, LOOKALIKE_CORES="1.5").returncode == 0
    for command in (["index", "add"], ["train.run"]):
        done = python(*command, patterns, LOOKALIKE_CORES="many")
        assert done.stderr == "error: LOOKALIKE_CORES must be a number, not 'many'\n"


@pytest.mark.parametrize("library", ["typer", "numpy"])
@pytest.mark.parametrize("command", ["index add", "train.run", "train.export"])
def test_ctrl_c_while_a_library_loads_prints_nothing(command, library, patterns):
    write_toy_model()
    with subprocess.Popen(
        [sys.executable, "-X", "importtime", "-m", *command.split(), patterns],
        cwd=ROOT,
        env=os.environ,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if f" {library}." in line)
        process.send_signal(signal.SIGINT)
        printed = [line for line in process.stderr if not line.startswith("import time:")]
    assert (process.returncode, printed) == (128 + signal.SIGINT, [])
