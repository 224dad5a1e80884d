"""Peers whose dependencies clash with ours run in environments of their own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from embed.console import say
from embed.home import home

_REQUIREMENTS = {
    "autofaiss": ["autofaiss", "pyarrow<18"],
    "fastembed": ["fastembed"],
}


def run_peer(name: str, *arguments: object) -> Any:
    """Run `NAME_peer.py`, and return the JSON of its last line."""
    folder = home() / "bench" / name
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        say(f"installing {name} in {folder}")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_REQUIREMENTS[name]], check=True)
        (folder / "installed").touch()
    script = Path(__file__).with_name(f"{name}_peer.py")
    output = subprocess.check_output([python, "-P", script, *map(str, arguments)])
    return json.loads(output.splitlines()[-1])
