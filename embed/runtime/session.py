"""An exported graph, loaded into ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from embed.decode import Pixels
from embed.errors import SetupError, first_line
from embed.outputs import Outputs
from embed.system.parallel import CORES

Provider = tuple[str, dict[str, object]]

CPU: Provider = "CPUExecutionProvider", {}
_FATAL_ONLY = 4  # failures reach us as exceptions, which we word ourselves


class Session:
    def __init__(
        self, file: Path, threads: int = CORES, providers: Sequence[Provider] = (CPU,)
    ) -> None:
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        # Threads that spin between batches would take the cores from the decoders.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.runtime = onnxruntime.InferenceSession(
                file, options, providers, enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise SetupError(f"cannot load {file}: {first_line(error)}") from error
        # A provider is listed as available even when it cannot load; only the session knows.
        for name, _ in providers:
            if name not in self.runtime.get_providers():
                raise SetupError(f"ONNX Runtime cannot load the libraries of its {name}")

    def __call__(self, pixels: Pixels) -> Outputs:
        return Outputs(*self.runtime.run(None, {"pixels": pixels}))
