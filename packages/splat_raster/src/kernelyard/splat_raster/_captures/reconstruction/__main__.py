"""Reads the job, and writes the best model, if there is one."""

import json
import os
import sys
import threading
from pathlib import Path

import pycolmap

from .mapping import best_model
from .messages import Job, tell

_FATAL = 3  # the level of pycolmap's log that leaves it silent


def _end_with_the_caller() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes
    os._exit(1)


if __name__ == "__main__":
    job = Job(*json.loads(sys.stdin.readline()))
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    pycolmap.logging.minloglevel = _FATAL
    model, verdict = best_model(job)
    if model is not None:
        Path(job.model).mkdir()
        model.write(job.model)
    tell(verdict)
