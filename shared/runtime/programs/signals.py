"""The signals that ask a program to stop, and putting them off until a step is complete."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_Handler = Callable[[int, Any], object]

# Ctrl-C, `kill`, and a terminal that closes. Windows lacks the last.
_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def _handled_by(handler: _Handler, *, in_place_of: Callable[[object], bool]) -> Iterator[None]:
    """Gives the handler to each signal in `_STOPS` whose present one passes `in_place_of`."""
    previous = {}
    if threading.current_thread() is threading.main_thread():  # no other may set handlers
        previous = {n: signal.getsignal(n) for n in _STOPS if in_place_of(signal.getsignal(n))}
    try:
        for number in previous:
            signal.signal(number, handler)
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def stopping_as_on_ctrl_c() -> AbstractContextManager[None]:
    """Inside, SIGTERM and SIGHUP raise KeyboardInterrupt, so a job clears up after itself.

    A signal that is ignored, as SIGHUP is under nohup, stays so.
    """
    return _handled_by(
        signal.default_int_handler, in_place_of=lambda now: now not in (signal.SIG_IGN, None)
    )


class Interrupts:
    """`requested` tells whether anyone has asked the run to stop."""

    def __init__(self) -> None:
        self.requested = False
        self._allowed = False

    def held(self) -> AbstractContextManager[None]:
        """Inside, a signal that would have raised KeyboardInterrupt only sets `requested`."""
        return _handled_by(
            self._on_signal, in_place_of=lambda now: now is signal.default_int_handler
        )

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


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts a KeyboardInterrupt off until the end of the block."""
    interrupts = Interrupts()
    with interrupts.held():
        yield
    if interrupts.requested:
        raise KeyboardInterrupt
