"""Pretrain a backbone f_θ with BYOL or SwAV, and export it."""

import os

import embed  # noqa: F401  (its telemetry switch must precede any import of ONNX Runtime)

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
