"""Importing this makes Ctrl-C end the process without a traceback. Each command does so first."""

import os
import signal
import sys
from types import FrameType

_STATUS = 128 + signal.SIGINT


def _interrupt(number: int, frame: FrameType | None) -> None:
    while frame:
        # A library that is half loaded would turn an exception into some other error.
        if "importlib" in frame.f_code.co_filename:
            os._exit(_STATUS)
        frame = frame.f_back
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait for the cleaning up
    sys.exit(_STATUS)


if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _interrupt)
