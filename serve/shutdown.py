"""Making sure that a worker ends, and frees its port, when its service does."""

import os
import signal
import threading
import time

MAX_SECONDS = 25  # within the 30 that Kubernetes allows

_PARENT = os.getppid()  # early, as it may be killed while the model loads


def end_with_the_service() -> None:
    """Call it on a worker's main thread, once the server has set its signal handlers."""
    finish_requests = signal.getsignal(signal.SIGTERM)

    def on_sigterm(*arguments: object) -> None:
        # The server would wait for ever for a caller that does not read its answer.
        if not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.alarm(MAX_SECONDS)
        finish_requests(*arguments)  # type: ignore[arg-type, misc, operator]

    def watch_parent() -> None:
        while os.getppid() == _PARENT:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, on_sigterm)
    threading.Thread(target=watch_parent, daemon=True).start()
