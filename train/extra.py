"""Serving is installed without torch, and then these commands have to say so."""

from importlib.util import find_spec

from embed.errors import MissingExtraError


def check_installed() -> None:
    if not all(map(find_spec, ["torch", "timm", "onnxscript"])):
        raise MissingExtraError("train")
