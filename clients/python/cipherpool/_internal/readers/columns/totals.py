"""Rows of totals: what their labels look like, and whether the rows above them add up to them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cipherpool._internal.readers.arrays import Integers, Mask
from cipherpool._internal.readers.cells.labels import NULL_WORDS, fold
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.cells.numbers import read_number, scaled
from cipherpool._internal.readers.findings import Findings, quoted
from cipherpool._internal.readers.settings import ReadSettings, setting
from cipherpool_core.study.columns import MAX_CODE
from cipherpool_core.study.currency import SIGN

# These patterns are read by both Python and RE2.
SUM = r"(?:grand |sub[- ]?|overall )?total(?:s|e|es|t)?|sum|(?:gesamt|zwischen)?summe|(?:ins)?gesamt"
SUM += "|totaal|somme|suma|[合总総][计計]|итого"
_STATISTIC = r"average|avg|mean|median|mittelwert|durchschnitt|moyenne|standard deviation|std|stdev|stddev|variance"
WORDS = f"{SUM}|{_STATISTIC}|(?:gesamt)?ergebnis"
LETTERS = b"tmvbTMVB"
"""Every ASCII word in `WORDS` contains at least one of these letters."""
ALONE = r"all|overall|count|m(?:in|ax)(?:imum|\.)?"
"""The words that mark a summary row only when they are its whole label."""
_is_bare = re.compile(f"(?:{SUM}) ?:?", re.IGNORECASE).fullmatch
_names_a_statistic = re.compile(rf"\b(?:{_STATISTIC})\b", re.IGNORECASE).search
_may_label = re.compile(rf"\b(?:{WORDS})\b|^(?:{ALONE}) ?:?$", re.IGNORECASE).search
_REMOVE = "Remove the row. If it is data, set " + setting("total_rows: keep")


def labelled(cells: Sequence[str], settings: ReadSettings, values: Collection[str]) -> tuple[str, bool] | None:
    """Returns the label among a row's filled cells that marks it as a summary, and whether that is certain.
    `Total cost, 800` and `2026, Total, 800` could be records. `values` are the declared categories."""
    label, *rest = cells
    own = {str(listed).casefold() for listed in settings.total_labels}
    if _is_bare(label) or label.casefold() in own:
        return label, True
    if later := next((cell for cell in rest if _is_bare(cell) and fold(cell) not in values), None):
        listed = later.casefold() in own
        return (later, listed) if listed or not settings.total_labels else None
    if settings.total_labels or not _may_label(label.replace("_", " ")):
        return None
    words = (x for x in rest if any(map(str.isalnum, x)) and fold(x) not in NULL_WORDS and not re.fullmatch(SIGN, x))
    return (label, False) if all(read_number(x.rstrip("% ")).readings or _may_label(x) for x in words) else None


def declared_values(fields: Mapping[str, Field]) -> set[str]:
    return {str(label) for field in fields.values() for label in field.labels.folded}


@dataclass(repr=False)
class _Running:
    """The sum, count, minimum and maximum of a column's codes so far."""

    total: int = 0
    count: int = 0
    low: int = MAX_CODE
    high: int = -MAX_CODE

    def plus(self, codes: Integers) -> "_Running":
        low, high = int(codes.min(initial=self.low)), int(codes.max(initial=self.high))
        return _Running(self.total + int(codes.sum()), self.count + len(codes), low, high)


class Totals:
    def __init__(self, fields: Mapping[str, Field], settings: ReadSettings, findings: Findings) -> None:
        self._fields, self._settings, self._findings = fields, settings, findings
        self._all = {name: _Running() for name, x in fields.items() if x.is_number and x.column.type != "key"}
        self._but_last, self._at_summary = dict(self._all), dict(self._all)

    def add(self, columns: Mapping[str, tuple[Integers, Mask]], positions: Integers) -> None:
        def over(state: Mapping[str, _Running], rows: slice) -> dict[str, _Running]:
            return {name: x.plus(columns[name][0][rows][columns[name][1][rows]]) for name, x in state.items()}

        state, start = self._all, 0
        while self._findings.summaries and (line := self._findings.summaries[0].position) < positions[-1]:
            state = over(state, slice(start, start := int(np.searchsorted(positions, line))))
            self._confirm(state, at_the_foot=False)
        self._but_last = over(state, slice(start, -1))
        self._all = over(self._but_last, slice(-1, None))

    def review(self, ending: Sequence[str], position: int, judged: bool) -> None:
        """Checks the remaining summaries, and whether `ending`, the last row taken for data, is a row of totals.
        `judged` means that the source has already checked that row's label."""
        while self._findings.summaries:
            self._confirm(self._all, at_the_foot=True)
        cells = [cell.strip() for cell in ending if cell.strip()]
        values = declared_values(self._fields)
        found = cells and not judged and labelled(cells, self._settings, values)
        if found and fold(found[0]) not in values and not re.fullmatch(ALONE, found[0], re.IGNORECASE):
            return self._findings.row(position, "this looks like a row of totals", _REMOVE)
        likely = len(cells) < len(ending) or any(map(_may_label, cells))
        for name, above in self._but_last.items():
            # With few terms, or small ones, a true row matches by chance too often.
            largest = max(above.high, -above.low)
            terms, least = (3, max(largest, 20)) if likely else (5, max(2 * largest, 100))
            if self._all[name].total == 2 * above.total and above.count >= terms and abs(above.total) > least:
                return self._findings.row(position, "the last row is the sum of the rows above it", _REMOVE)
        return None

    def _confirm(self, state: dict[str, _Running], at_the_foot: bool) -> None:
        """A skipped row whose label could be a record's, such as Max or Total Recall, must follow from those above."""
        row, fits = self._findings.summaries.popleft(), []
        for name, x in state.items():
            scale = self._fields[name].column.scale
            named = {"max": [x.high], "min": [x.low], "cou": [x.count * scale]}.get(row.label[:3].lower())
            figures = (named or [x.total, x.total - self._at_summary[name].total]) if x.count else [MAX_CODE]
            codes = (scaled(value, scale)[0] for value in read_number(row.cells[name].strip()).readings.values())
            fits += [abs(code - figure) <= abs(figure) // 10_000 for code in codes for figure in figures]
        self._at_summary = state
        if not (row.certain or any(fits) or (at_the_foot and (not fits or _names_a_statistic(row.label)))):
            reason = f"{quoted(row.label)} may be data, as its figures do not follow from the rows above"
            self._findings.row(
                row.position, reason, "To list the rows to skip, set " + setting("total_labels: [LABEL]")
            )
