"""Writes the parts of docs/ that come from the code and from the benchmarks' results.

A page calls one of these names between cog's markers, and holds what it printed.
"""

from .comparisons import fastest_peers
from .listings import options, summaries
from .tables import table

__all__ = ["fastest_peers", "options", "summaries", "table"]
