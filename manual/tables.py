"""Tables of the benchmarks' stored results."""

import re
from collections.abc import Iterable, Sequence

from benchmarks.harness import Row, print_table
from benchmarks.harness.results import ORIGIN_COLUMNS, Kind, Result, load_results

MISSING = "-"  # a cell that was not measured


def select(name: str, kind: Kind = "gpu", **patterns: str) -> list[Result]:
    """The rows whose cells match the regular expressions, which are given by their columns."""
    results = [
        result
        for result in load_results(kind, name)
        if all(re.fullmatch(pattern, result[column]) for column, pattern in patterns.items())
    ]
    if not results:
        raise ValueError(f"{kind}/{name} has no row with {patterns}")
    return results


def _listed(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} and {last}" if others else last


def print_origin(results: Sequence[Result]) -> None:
    """One line on where and when these rows were measured."""
    by_date = sorted(results, key=lambda result: result["date"])
    machines = _listed(result["machine"] for result in results)
    versions = _listed(each for result in results for each in result["versions"].split(", "))
    commits = _listed(result["commit"] for result in by_date)
    print(f"\n*{machines}, with {versions}, at {commits}.*\n")


def table(name: str, *, kind: Kind = "gpu", without: Sequence[str] = (), **patterns: str) -> None:
    """Prints the selected rows, less the columns that are `without` or that hold nothing."""
    results = select(name, kind, **patterns)
    columns = [
        column
        for column in results[0]
        if column not in (*ORIGIN_COLUMNS, *without)
        and any(result[column] != MISSING for result in results)
    ]
    rows: list[Row] = [[result[column] for column in columns] for result in results]
    print_table([[*columns], *rows])
    print_origin(results)
