"""Numbers and dates as spreadsheets write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from edge_gru.data.selection import Decimal
from edge_gru_kernels.errors import EdgeGruError

_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}
_SPELLINGS = _FULL_WIDTH | str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(
    r"([a-z]{2,9}\.?,? )?("  # after any weekday
    r"\d\d?\.\d\d?\.(\d\d|\d{4})|\d{4}\.\d\d?\.\d\d?|\d{1,4}[-/]\d\d?[-/]\d{1,4}|\d{4}(-| ?-?[qw]|/)\d\d?"
    r"|\d\d?/\d{4}|\d{4}[年년].*|\d\d?:\d\d.*|\d{8}[t ]\d\d.*"
    rf"|(\d{{1,4}}(st|nd|rd|th|\.)?[- /]?)?({'|'.join(MONTHS)})[a-z]*\.?([- /]?\d.*)?"
    r")([t_, ].*)?",
    re.IGNORECASE,
)
# A number with a unit, a bound or a key: 1.5V, 9.8 m/s2, <5, ax=3, USD 1.50, 0x1F. Not a name such as run_3.
_QUANTITY = re.compile(
    r"([^\W\d]\w* ?[=:] ?|[^\w]{1,3}|[a-z]{1,3} (?=[-+]?\d+[.,]\d))?[-+]?[.,]?\d[\d.,' ]*(e[-+]?\d+)?"
    r"(\D{1,12}[23]?)?|0x[\da-f]+",
    re.IGNORECASE,
)
# Wider than what can be read, so that "12%" or "N/A" gets a message and is not passed over as a label.
_MEANT_AS_NUMBER = re.compile(
    r"[-+('$€£¥\ufffd ]*[.,]?\d[\d.,' \ufffd]*(e[-+]?\d+)?[-)%$€£¥\ufffd ]*"
    r"|[-+]?(nan|inf|infinity)|#?n/?a|null|none|#[a-z/0]+[!?]|[-?]",
    re.IGNORECASE,
)
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d\d)*([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
MARKS: tuple[Decimal, ...] = (".", ",")


def is_meant_as_number(cell: str) -> bool:
    cell = _tidy(cell)
    return cell.lower() in _TRUTH or (bool(_MEANT_AS_NUMBER.fullmatch(cell)) and not is_date(cell))


def is_quantity(cell: str) -> bool:
    """Whether a cell holds a number, plain or not."""
    return bool(_QUANTITY.fullmatch(_tidy(cell))) and not is_date(cell)


def is_date(cell: str) -> bool:
    """Or a time of day. A month alone could be a word."""
    return bool(_DATE.fullmatch(_tidy(cell))) and any(map(str.isdigit, cell))


def parse_number(cell: str, decimal: Decimal) -> float | None:
    """None for anything but a finite number."""
    cell, other = _tidy(cell), "," if decimal == "." else "."
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(f"[{other} ']", "", cell)
    if other in cell or "_" in cell:
        return None
    try:
        number = float(cell.replace(decimal, "."))
    except ValueError:
        return _TRUTH.get(cell.lower())
    return number if math.isfinite(number) else None


def decimal_mark(cells: Iterable[str], commas_are_usual: bool, source: object) -> Decimal:
    """The mark that the first telling cell shows: 1,5 tells and 1,500 does not."""
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark in MARKS if parse_number(cell, mark) is not None]
            if len(fitting) == 1:
                return fitting[0]
            if fitting and (commas_are_usual or "," in cell):
                doubtful = doubtful or cell
    if doubtful:
        raise EdgeGruError(
            f"In {source}, '{doubtful}' could have a decimal mark or a thousands separator. "
            "Say which is the decimal mark, with --decimal . or --decimal ,"
        )
    return "."


def _tidy(cell: str) -> str:
    return cell.translate(_SPELLINGS).strip()
