"""Printing Markdown tables."""

from collections.abc import Callable, Iterable, Iterator

Row = list[object]
Table = Callable[[], Iterator[Row]]  # measures as it yields its heading and then its rows


def markdown_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def print_table(table: Iterable[Row]) -> list[Row]:
    """Prints the heading and then each row as it comes, and returns them all."""
    rows: list[Row] = []
    print()
    for row in table:
        print(markdown_row(row), flush=True)
        if not rows:
            print(markdown_row(["---"] * len(row)))
        rows.append(row)
    return rows
