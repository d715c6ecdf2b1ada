"""What a benchmark is, and how one is measured and printed."""

from .cases import Case
from .inputs import NotInstalled, Unavailable, shared_file
from .limits import Work, size_of
from .records import Record, faster_record, find_record, recorded_scores
from .results import save_results
from .tables import Row, Table, print_table
from .timing import Run, compiled, default_device, graphed, measure, timed

__all__ = [
    "Case",
    "NotInstalled",
    "Record",
    "Row",
    "Run",
    "Table",
    "Unavailable",
    "Work",
    "compiled",
    "default_device",
    "faster_record",
    "find_record",
    "graphed",
    "measure",
    "print_table",
    "recorded_scores",
    "save_results",
    "shared_file",
    "size_of",
    "timed",
]
