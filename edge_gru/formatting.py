"""Numbers, labelled lines and tables as plain text."""

from __future__ import annotations

from collections.abc import Sequence

Fields = list[tuple[str, str]]


def snr(decibels: float) -> str:
    return f"{decibels:.1f} dB SNR ({significant(100 * 10 ** (-decibels / 20), 2)}% RMS)"


def significant(value: float, digits: int = 3) -> str:
    """Rounded, with an exponent only for very small and very large values."""
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def size(count: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def duration(microseconds: float) -> str:
    return (
        f"{significant(microseconds / 1000)} ms"
        if microseconds >= 1000
        else f"{significant(microseconds)} µs"
    )


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def fields(lines: Fields) -> str:
    """Labels beside their values, indented. A value may have several lines."""
    width = max(len(label) for label, _ in lines) + 2
    return "\n".join(
        f"  {label:<{width}}" + value.replace("\n", "\n  " + " " * width) for label, value in lines
    )


def table(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    """Indented columns: the first `left` of them flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        [cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row)]
        for row in rows
    )
    return "\n".join(f"  {'  '.join(cells)}".rstrip() for cells in aligned)
