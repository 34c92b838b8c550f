"""What can be done with a study before any server is involved."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from cipherpool_core.errors import InputError
from cipherpool_core.runtime import explain as explaining
from cipherpool_core.runtime.terms import admit
from cipherpool_core.study import Study, document

if TYPE_CHECKING:
    from cipherpool._internal.tables import Data, ReadSettings, Report

FilePath = str | os.PathLike[str]
StudyLike = Study | FilePath | Mapping[str, Any]
MappingLike = Union["ReadSettings", FilePath, Mapping[str, Any]]
OnProgress = Callable[[str, float], None]
"""Called during long work with what is being done and the fraction that is done."""


def read_document(path: FilePath) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(document.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > document.MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {document.MAX_BYTES:,} bytes.")
    return content


def load_study(study: StudyLike, overrides: Mapping[str, object] | None = None) -> Study:
    """A study from a YAML file or a mapping. A key of `overrides` may be a dotted path."""
    if isinstance(study, Mapping):
        study = Study.from_data(dict(study))
    elif not isinstance(study, Study):
        study = Study.parse(read_document(study), str(study))
    return study.changed(overrides) if overrides else study


def load_mapping(mapping: MappingLike | None) -> "ReadSettings | None":
    from cipherpool._internal.tables import ReadSettings

    if mapping is None or isinstance(mapping, ReadSettings):
        return mapping
    if isinstance(mapping, Mapping):
        return document.Source("the mapping").validate(ReadSettings, dict(mapping))
    return ReadSettings.parse(read_document(mapping), str(mapping))


def stage(progress: OnProgress | None, name: str) -> Callable[[float], None] | None:
    return (lambda fraction: progress(name, fraction)) if progress else None


def explain(study: StudyLike) -> explaining.Explanation:
    """Who would learn what, who must not collude, and what a party uploads."""
    return explaining.explain(admit(load_study(study)))


def check(
    study: StudyLike,
    data: "Data",
    *,
    mapping: MappingLike | None = None,
    progress: OnProgress | None = None,
) -> "Report":
    """Reads a file or data frame as `contribute` would. Raises one `DataError` with all its problems."""
    from cipherpool._internal.tables import check_table

    terms = admit(load_study(study))
    return check_table(data, terms.study.tables[terms.plan.table], load_mapping(mapping), stage(progress, "Checking"))
