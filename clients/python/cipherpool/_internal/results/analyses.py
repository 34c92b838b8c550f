"""The results of a study's analyses, as the SDK returns them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cipherpool._internal.results.result import Result
from cipherpool_core.errors import AnalysisError, InputError
from cipherpool_core.study import Study
from cipherpool_core.study.analyses import Analysis
from cipherpool_core.text import listing, printable, suggestion

if TYPE_CHECKING:
    import pandas

DRAWN = ("kaplan_meier", "glm", "cox", "sql")


def chosen(study: Study, name: str | None, hint: str) -> str:
    """Returns the name of the analysis that was asked for, or of the only one. `hint` says how to ask for one."""
    if not study.analyses:
        raise InputError("This study has a query, and no analyses to choose from.")
    if name is None and len(study.analyses) > 1:
        raise InputError(f"This study has several analyses: {listing(study.analyses)}.", hint)
    if name is not None and name not in study.analyses:
        raise InputError(printable(f"This study has no analysis called {name}."), suggestion(name, study.analyses))
    return name or next(iter(study.analyses))


def check_drawn(name: str, analysis: Analysis) -> None:
    if analysis.type not in DRAWN:
        raise InputError(f"{name} is of type {analysis.type}, and only {listing(DRAWN)} have a figure.")


@dataclass(frozen=True, kw_only=True)
class AnalysisResult(Result):
    """The table of one analysis."""

    name: str
    analysis: Analysis
    at_risk: Result | None = field(default=None, repr=False)
    """For survival curves: each group, each time at which rows leave it, and the number at risk up to that time."""

    def _drawn(self, form: str, column: str | None, width: float) -> bytes:
        """Draws survival curves with their bands and the numbers at risk, a model's forest plot, or a query's chart."""
        from cipherpool._internal.results import figures, typesetting

        check_drawn(self.name, self.analysis)
        if self.analysis.type == "sql":
            return super()._drawn(form, column, width)
        return typesetting.saved(lambda: figures.figure_of(self.analysis, self, self.at_risk, width), form)


@dataclass(frozen=True, repr=False, eq=False)
class Results(Mapping[str, AnalysisResult]):
    """The result of each analysis that has one, by name. Asking for any other raises its `AnalysisError`."""

    outcomes: Mapping[str, AnalysisResult | AnalysisError]
    """Every analysis, in the study's order."""

    contributors: tuple[str, ...]

    @property
    def failures(self) -> dict[str, AnalysisError]:
        """Why each analysis that is withheld, or whose fit is not sound, has no result."""
        return {name: x for name, x in self.outcomes.items() if isinstance(x, AnalysisError)}

    def __getitem__(self, name: str) -> AnalysisResult:
        if isinstance(found := self.outcomes[name], AnalysisError):
            raise AnalysisError(found.message, found.hint)
        return found

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        return (name for name, x in self.outcomes.items() if isinstance(x, AnalysisResult))

    def __len__(self) -> int:
        return len(self.outcomes) - len(self.failures)

    def to_pandas(self) -> "dict[str, pandas.DataFrame]":
        return {name: result.to_pandas() for name, result in self.items()}

    def to_json(self) -> str:
        from cipherpool._internal.results import output

        return output.several_as_json(self, {name: str(error) for name, error in self.failures.items()})

    def to_xlsx(self) -> bytes:
        """Returns one Excel workbook, with a sheet for each table, and one for the notes."""
        from cipherpool._internal.results import workbook

        notes = [(name, note) for name, result in self.items() for note in result.notes]
        notes += [(name, str(error)) for name, error in self.failures.items()]
        return workbook.as_xlsx(self, [("Contributors", ", ".join(self.contributors)), *notes])

    def __str__(self) -> str:
        parts = (
            (name, printable(x.message) if isinstance(x, AnalysisError) else x) for name, x in self.outcomes.items()
        )
        return "\n\n".join(f"{name}\n{'=' * len(name)}\n{part}" for name, part in parts)

    def __repr__(self) -> str:
        return f"Results({', '.join(self.outcomes)})"
