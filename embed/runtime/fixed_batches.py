"""Running a session in a few batch sizes, on buffers that stay on its device.

cuDNN and TensorRT choose their kernels anew for each shape, so a batch is padded to the next size.
"""

import threading
from typing import NamedTuple

import numpy as np
from onnxruntime import IOBinding, OrtValue

from embed.decode import Pixels
from embed.outputs import Outputs
from embed.runtime.session import CPU, Session

SIZES = 1, 4, 16, 32, 64


class Buffers(NamedTuple):
    on_host: Pixels
    on_device: OrtValue
    binding: IOBinding  # which keeps the outputs' memory


class FixedBatches:
    def __init__(self, session: Session) -> None:
        self._runtime = session.runtime
        self._device = "cpu" if self._runtime.get_providers() == [CPU[0]] else "cuda"
        self._buffers: dict[int, Buffers] = {}
        self._lock = threading.Lock()

    def __call__(self, pixels: Pixels) -> Outputs:
        batches = np.split(pixels, range(SIZES[-1], len(pixels), SIZES[-1]))
        with self._lock:
            return Outputs.joined(map(self._run, batches))

    def _run(self, pixels: Pixels) -> Outputs:
        size = min(size for size in SIZES if size >= len(pixels))
        if size not in self._buffers:
            self._buffers[size] = self._allocate((size, *pixels.shape[1:]))
        on_host, on_device, binding = self._buffers[size]
        on_host[: len(pixels)] = pixels
        on_device.update_inplace(on_host)
        # Each time, since binding takes a copy if the graph begins on another device.
        binding.bind_ortvalue_input("pixels", on_device)
        binding.synchronize_inputs()
        self._runtime.run_with_iobinding(binding)
        return Outputs(*binding.copy_outputs_to_cpu()).part(slice(len(pixels)))

    def _allocate(self, shape: tuple[int, ...]) -> Buffers:
        binding = self._runtime.io_binding()
        for output in self._runtime.get_outputs():
            binding.bind_output(output.name, self._device)
        on_device = OrtValue.ortvalue_from_shape_and_type(shape, np.uint8, self._device)
        return Buffers(np.zeros(shape, np.uint8), on_device, binding)
