"""Makes Ctrl-C stop a command promptly, even inside a long kernel that Python cannot interrupt."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from hasi.cli.exits import INTERRUPTED

GRACE_S = 0.7  # for the main thread to unwind, which removes half-written files and stops a board
_RESUMES = {
    "attack": "The finished batches are kept, and the same command resumes.",
    "sweep": "The finished points are kept, and the same command resumes.",
    "synth": "The finished units are kept, and the same command resumes.",
    "evaluate": "With --cache DIR, the same command resumes.",
}


@contextmanager
def prompt_interrupts(arguments: Sequence[str]) -> Iterator[None]:
    """Watches for SIGINT on a thread, which ends the process if the main one has not done so in time."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    alarm, listener = socket.socketpair()
    heard: SimpleQueue[bytes] = SimpleQueue()  # SIGINT's number, or nothing once `alarm` is closed
    message = f"Interrupted. {_RESUMES.get(arguments[0], '') if arguments else ''}".strip()

    def watch() -> None:
        with listener:
            while (number := listener.recv(1)) and number[0] != signal.SIGINT:
                pass
        if number:
            show_cursor = "\x1b[?25h" if os.isatty(2) else ""  # a progress bar hides it
            with suppress(OSError):
                os.write(2, f"\n{message}\n{show_cursor}".encode())
        heard.put(number)
        if number:
            time.sleep(GRACE_S)
            _stop_children()
            os._exit(INTERRUPTED)

    alarm.setblocking(False)
    previous = signal.set_wakeup_fd(alarm.fileno())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        alarm.close()
        if heard.get():  # whatever a library turned the KeyboardInterrupt into
            sys.exit(INTERRUPTED)


def _stop_children() -> None:
    """Ends tools such as Yosys, which would otherwise run on for minutes."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()
