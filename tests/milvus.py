"""A real Milvus Lite server on loopback."""

import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

from tests.commands import free_port, wait_for


class MilvusServer:
    def __init__(self, folder):
        self._folder, self._port, self._numbers = folder, free_port(), count()

    def start(self):
        command = [Path(sys.executable).with_name("milvus-lite"), "server", "--host", "127.0.0.1"]
        # It cannot take two writes at once.
        command += ["--port", str(self._port), "--data-dir", self._folder, "--max-workers", "1"]
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(command, stdout=quiet, stderr=quiet)
        wait_for(self._listens, self._process)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def new_url(self):
        return f"http://127.0.0.1:{self._port}/c{next(self._numbers)}"

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
