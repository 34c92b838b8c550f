"""Operations on a study that need no server: loading it, explaining it and checking a table against it."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from cipherpool_core.errors import DataError, InputError
from cipherpool_core.explain import study as explaining
from cipherpool_core.plan.encode.rows import Rows, prepare
from cipherpool_core.plan.model.circuit import Row
from cipherpool_core.registry import admit
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study, document
from cipherpool_core.text import printable, suggestion

if TYPE_CHECKING:
    from cipherpool._internal.readers import Data, ReadSettings, Report

FilePath = str | os.PathLike[str]
StudyLike = Study | FilePath | Mapping[str, Any]
MappingLike = Union["ReadSettings", FilePath, Mapping[str, Any]]
OnProgress = Callable[[str, float], None]
"""A callback for long work, which is given the name of the current activity and the fraction that is done."""


def read_document(path: FilePath, limit: int = document.MAX_BYTES) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")
    return content


def load_study(study: StudyLike, overrides: Mapping[str, object] | None = None) -> Study:
    """Loads a study from a YAML file or a mapping. A key of `overrides` may be a dotted path."""
    if isinstance(study, Mapping):
        study = Study.from_data(dict(study))
    elif not isinstance(study, Study):
        study = Study.parse(read_document(study), str(study))
    return study.changed(overrides) if overrides else study


def load_mapping(mapping: MappingLike | None) -> "ReadSettings | None":
    from cipherpool._internal.readers import ReadSettings

    if mapping is None or isinstance(mapping, ReadSettings):
        return mapping
    if isinstance(mapping, Mapping):
        return document.Source("the mapping").validate(ReadSettings, dict(mapping))
    return ReadSettings.parse(read_document(mapping), str(mapping))


def stage(progress: OnProgress | None, name: str) -> Callable[[float], None] | None:
    return (lambda fraction: progress(name, fraction)) if progress else None


class ReadTable(NamedTuple):
    rows: Rows
    report: "Report"


def read_rows(
    terms: Terms, party: str, data: "Data | ReadTable", mapping: MappingLike | None, progress: OnProgress | None
) -> ReadTable:
    """Returns a table, checked to its end and encoded for the study's protocol. A `ReadTable` is returned as it is."""
    from cipherpool._internal.readers import read_table

    if isinstance(data, ReadTable):
        return data
    plan, form, reports = terms.compiled, terms.protocol.subject.row_form(terms.study), list["Report"]()
    table = terms.study.tables[plan.table_of(party) if plan else next(iter(terms.study.tables))]
    reading = (stage(progress, "Reading"), reports.append, plan.text_keys(party) if plan else [], _alone(terms))
    batches = read_table(data, table, load_mapping(mapping), *reading)
    if form == "whole":
        return ReadTable(Rows(batches=list(batches)), reports[0])
    rows = prepare(terms.plan, party, batches, by_row=form == "each")
    return ReadTable(_watched(rows, reports[0].rows, stage(progress, "Sending")), reports[0])


def _alone(terms: Terms) -> bool:
    """Returns whether the answer is computed from a single table that is read once."""
    return len(terms.study.parties) == 1 and terms.is_query and not (terms.plan.join or having(terms, Windowed))


def _watched(rows: Rows, count: int, progress: Callable[[float], None] | None) -> Rows:
    def each(report: Callable[[float], None]) -> Iterator[Row]:
        for done, row in enumerate(rows.each, 1):
            yield row
            if done % 500 == 0 or done == count:
                report(done / count)

    return replace(rows, each=each(progress)) if progress and rows.each else rows


def explain(study: StudyLike) -> explaining.Explanation:
    """Explains who would learn what, who must not collude, and what a party uploads."""
    return explaining.explain(admit(load_study(study)))


def check(
    study: StudyLike,
    data: "Data",
    *,
    mapping: MappingLike | None = None,
    progress: OnProgress | None = None,
    party: str | None = None,
) -> "Report":
    """Reads a file or data frame as `contribute` would. Raises one `DataError` with all its problems.

    In a join, `party` says whose table it is. Without that, it must fit one of the tables.
    """
    terms = admit(load_study(study))
    if party is not None and party not in terms.study.parties:
        raise InputError(f"{party} is not a party of this study.", suggestion(party, terms.study.parties))
    if party or not terms.plan.join:
        return check_rows(terms, party or terms.study.parties[0], data, mapping, progress)
    problems: list[str] = []
    hints: list[str] = []
    for source in terms.plan.join.sources:
        try:
            report = check_rows(terms, source.owners[0], data, mapping, progress)
            return replace(report, notes=(printable(f"Read as the table {source.table}."), *report.notes))
        except DataError as error:
            problems.append(f"As the table {printable(source.table)}:\n{error.message}")
            hints += filter(None, [error.hint])
    raise DataError("\n\n".join(problems), "\n".join(["Name the party whose table it is.", *dict.fromkeys(hints)]))


def check_rows(
    terms: Terms, party: str, data: "Data", mapping: MappingLike | None, progress: OnProgress | None
) -> "Report":
    from cipherpool._internal.readers import check_table

    if terms.plan.join or terms.plan.undeclared or terms.plan.checked_by_parties:  # Its keys or groups are checked too.
        return read_rows(terms, party, data, mapping, progress)[1]
    table = terms.study.tables[terms.plan.table]
    return check_table(data, table, load_mapping(mapping), stage(progress, "Checking"), _alone(terms))
