"""Running the product as its users do."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[1]
TINY = ("--backbone", "test_resnet", "--no-pretrained", "--size", "32", "--batch-size", "16")


def python(*arguments, **environment):
    command = [sys.executable, "-m", *map(str, arguments)]
    env = os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)


def succeed(*arguments, **environment):
    done = python(*arguments, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def call(main, capsys, *arguments):
    """A command in this process, which spares importing torch again: status, stdout, stderr."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["command", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
    return exit_info.value.code or 0, *capsys.readouterr()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process has ended"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


@contextmanager
def serving(home, *bento, cwd=ROOT, python=sys.executable, **environment):
    """A real `bentoml serve`. Yields a client, with the server's `process` and `log`."""
    port = free_port()
    log = home.with_suffix(f".{port}.log")
    env = os.environ | {
        "LOOKALIKE_HOME": str(home),
        "BENTOML_HOME": str(home.with_suffix(".bentoml")),
        "__BENTOML_DEBUG_USAGE": "True",  # logs any usage report in place of sending it
        **environment,
    }
    env.pop("BENTOML_DO_NOT_TRACK", None)
    command = [python, "-m", "bentoml", "serve", *bento, "--port", str(port)]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):

        def ready():
            try:
                return client.get("/livez").is_success
            except httpx.TransportError:
                return False

        try:
            wait_for(ready, process)
            client.log, client.process = log, process
            yield client
        finally:
            process.terminate()
