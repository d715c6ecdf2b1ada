"""Printing Markdown tables."""

from collections.abc import Callable, Iterable, Iterator

from .inputs import Unavailable

Row = list[object]
Table = Callable[[], Iterator[Row]]  # measures as it yields its heading and then its rows


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_tables(tables: Iterable[Iterable[Row]]) -> None:
    """The first row of each table is its heading."""
    try:
        for table in tables:
            print()
            for number, row in enumerate(table):
                print_row(map(str, row))
                if not number:
                    print_row(["---"] * len(row))
    except Unavailable as reason:
        raise SystemExit(f"Skipped: {reason}.") from None
