"""Pretrain a backbone f_θ with BYOL or SwAV, and export it."""

import os
from importlib.util import find_spec

from embed.errors import MissingExtraError  # `embed` also turns ONNX Runtime's telemetry off

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def check_installed() -> None:
    """Serving is installed without torch, and then these commands have to say so."""
    if not all(map(find_spec, ["torch", "timm", "onnxscript"])):
        raise MissingExtraError("train")
