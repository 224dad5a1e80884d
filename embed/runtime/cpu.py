"""A model on the CPU: in int8, if that file has passed its check."""

import threading

from embed.decode import Pixels
from embed.model import Model, Precision
from embed.outputs import Outputs
from embed.runtime.session import Session
from embed.system.parallel import CORES

# Larger batches only overflow the caches.
_MAX_IMAGES, _MAX_PIXELS = 16, 2**16


class OnCpu:
    device = engine = "cpu"
    cores = CORES

    def __init__(self, model: Model) -> None:
        self.precision: Precision = "int8" if "int8" in model.precisions else "fp32"
        self.batch_size = min(max(1, _MAX_PIXELS // model.preprocessing.size**2), _MAX_IMAGES)
        self._file = model.file(self.precision)
        self._sessions = {CORES: Session(self._file)}
        self._loading = threading.Lock()

    def __call__(self, pixels: Pixels, cores: int) -> Outputs:
        with self._loading:  # the session for a single core waits for the first crowd
            if cores not in self._sessions:
                self._sessions[cores] = Session(self._file, cores)
        return self._sessions[cores](pixels)

    def warm_up(self, image: Pixels) -> None:
        for cores in {1, CORES}:
            self(image[None], cores)
