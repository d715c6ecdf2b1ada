"""Importing pycolmap. A capture of pinhole cameras in a transforms.json does without it."""

import functools
import importlib
import importlib.util
import signal
import threading
from typing import Any


@functools.cache
def _imported() -> Any:
    # pycolmap exports a zlib of its own. Loaded before the system's, it makes Pillow abort.
    importlib.import_module("zlib")
    module = importlib.import_module("pycolmap")
    # Its logger takes SIGTERM and would abort the program. Python misses that change.
    handler = signal.getsignal(signal.SIGTERM)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    return module


def has_pycolmap() -> bool:
    return importlib.util.find_spec("pycolmap") is not None


def require_pycolmap(purpose: str = "reading a COLMAP model") -> Any:
    """Returns the module. Make the first call in the main thread, which alone can set handlers."""
    if not has_pycolmap():
        raise ImportError(
            f"{purpose} needs pycolmap: install it with this plugin's extra [train], or from"
            " conda-forge where PyPI has no wheel of it",
            name="pycolmap",
        )
    return _imported()
