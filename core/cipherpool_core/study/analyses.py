"""One of a study's named analyses, as its author wrote it. Its values are SQL expressions over the study's table."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from cipherpool_core.study.document import Misplaced
from cipherpool_core.study.fields import MAX_QUERY, Section, distinct

MAX_ANALYSES = 20
MAX_VARIABLES = 50

AnalysisType = Literal["sql", "summary", "glm", "cox", "log_rank", "kaplan_meier"]
Value = Annotated[str, Field(min_length=1, max_length=2000)]
Values = Annotated[
    tuple[Value, ...],
    Field(min_length=1, max_length=MAX_VARIABLES),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]

KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {  # By type: the required keys, and the optional ones.
    "sql": (("query",), ()),
    "summary": (("columns",), ("by",)),
    "glm": (("family", "outcome", "predictors"), ("exposure",)),
    "cox": (("time", "event", "predictors"), ()),
    "log_rank": (("time", "event", "by"), ()),
    "kaplan_meier": (("time", "event"), ("by", "every")),
}


class Analysis(Section):
    type: AnalysisType
    query: Annotated[str, Field(min_length=1, max_length=MAX_QUERY)] | None = None
    family: Literal["gaussian", "binomial", "poisson"] | None = None
    outcome: Value | None = None
    exposure: Value | None = None
    time: Value | None = None
    event: Value | None = None
    predictors: Values | None = None
    columns: Values | None = None
    by: Value | None = None
    every: Value | None = None
    where: Value | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> "Analysis":
        required, optional = KEYS[self.type]
        for key, value in self:
            if value is None and key in required:
                raise ValueError(f"an analysis of type {self.type} needs {key}")
            if value is not None and key not in (*required, *optional, "type", "where"):
                raise Misplaced((key,), f"does not apply to an analysis of type {self.type}")
        if self.exposure and self.family != "poisson":
            raise Misplaced(("exposure",), "applies only to family: poisson")
        distinct(self.predictors or (), ("predictors",))
        distinct(self.columns or (), ("columns",))
        return self

    @property
    def has_rounds(self) -> bool:
        """Whether the parties work the result out between them, in rounds."""
        return self.type in ("glm", "cox", "log_rank")

    @property
    def text(self) -> str:
        """The analysis in one line, for those who sign it."""
        given = ((key, value) for key, value in self if value is not None and key != "type")
        parts = (f"{key}: {', '.join(value) if isinstance(value, tuple) else value.strip()}" for key, value in given)
        return f"{self.type} ({'; '.join(parts)})"
