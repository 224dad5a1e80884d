"""Peers whose dependencies clash with ours run in environments of their own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from embed.system.console import say
from embed.system.home import home

_REQUIREMENTS = {
    "autofaiss": ["autofaiss", "pyarrow<18"],
    "cleanlab": ["cleanlab"],
    "fastembed": ["fastembed"],
    "imagededup": ["imagededup"],
    "infinity": ["infinity-emb[torch,server,vision]", "aiohttp"],
}


def peer_command(name: str, *arguments: object) -> list[str]:
    """The command that runs `peers/NAME.py`. Its environment is made the first time."""
    folder = home() / "bench" / name
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        say(f"installing {name} in {folder}")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_REQUIREMENTS[name]], check=True)
        (folder / "installed").touch()
    script = Path(__file__).parents[1] / "peers" / f"{name}.py"
    return [*map(str, [python, "-P", script, *arguments])]


def run_peer(name: str, *arguments: object) -> Any:
    """The JSON of its last line."""
    return json.loads(subprocess.check_output(peer_command(name, *arguments)).splitlines()[-1])
