"""Putting Ctrl-C off until a step is complete, since half a step could not be resumed."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Interrupts:
    """`requested` tells whether anyone has asked the run to stop."""

    def __init__(self) -> None:
        self.requested = False
        self._allowed = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Inside, a signal that would have raised KeyboardInterrupt only sets `requested`."""
        usual, signals = signal.default_int_handler, []
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            signals = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is usual]
        for number in signals:
            signal.signal(number, self._on_signal)
        try:
            yield
        finally:
            for number in signals:
                signal.signal(number, usual)

    def call_interruptibly(self, function: Callable[..., object], *arguments: object) -> None:
        """Calls a function that may block, unless a stop has been requested already.

        Ctrl-C breaks into it at once. A KeyboardInterrupt from it only sets `requested`.
        """
        try:
            try:
                self._allowed = True
                if not self.requested:
                    function(*arguments)
            finally:
                self._allowed = False
        except KeyboardInterrupt:
            self.requested = True

    def _on_signal(self, *_: object) -> None:
        self.requested = True
        if self._allowed:
            self._allowed = False  # a second signal must not break into the saving
            raise KeyboardInterrupt
