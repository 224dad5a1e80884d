"""An exported graph, running in ONNX Runtime on a known device."""

import contextlib
import ctypes
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from embed.decode import Pixels
from embed.errors import LookalikeError, first_line
from embed.parallel import CORES
from embed.stages import stage

Vectors = NDArray[np.float32]

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4  # failures reach us as exceptions, which we word ourselves


class NoCudaError(LookalikeError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"CUDA cannot be used: {reason}")


class Outputs(NamedTuple):
    embeddings: Vectors  # of unit length
    scores: Vectors | None = None  # the cosine with each prototype, if the model has them

    @classmethod
    def joined(cls, parts: Iterable["Outputs"]) -> "Outputs":
        columns = zip(*parts, strict=True)
        return cls(*(np.concatenate(column) for column in columns if column[0] is not None))

    def part(self, images: slice) -> "Outputs":
        return Outputs(*(output[images] for output in self if output is not None))


class Session:
    def __init__(self, file: Path, device: Literal["cpu", "cuda"], threads: int = CORES) -> None:
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        # Threads that spin between batches would take the cores from the decoders.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if device == "cuda":
            self._session = _on_cuda(file, options)
            return
        try:
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise LookalikeError(f"cannot load {file}: {first_line(error)}") from error

    def __call__(self, pixels: Pixels) -> Outputs:
        with stage("infer", len(pixels)):
            return Outputs(*self._session.run(None, {"pixels": pixels}))


def _on_cuda(file: Path, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    if _CUDA not in onnxruntime.get_available_providers():
        raise NoCudaError("this build of ONNX Runtime has no CUDA support")
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoCudaError("no NVIDIA driver is installed") from None
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # stdout is for results
            onnxruntime.preload_dlls()
            # TF32 rounds by kernel, which would make an embedding depend on its batch.
            providers = [(_CUDA, {"use_tf32": 0})]
            session = onnxruntime.InferenceSession(file, options, providers, enable_fallback=False)
    except Exception as error:
        raise NoCudaError(first_line(error)) from error
    # CUDA is listed as available even when it cannot load; only the session knows.
    if _CUDA not in session.get_providers():
        raise NoCudaError("ONNX Runtime could not load the CUDA and cuDNN libraries")
    return session
