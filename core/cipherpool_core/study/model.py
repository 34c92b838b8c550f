"""The model of a study, which validates its structure and its consistency."""

import copy
from collections.abc import Collection, Mapping
from datetime import date, datetime, time, timezone
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from cipherpool_core.errors import StudyError
from cipherpool_core.study import document
from cipherpool_core.study.analyses import MAX_ANALYSES, Analysis
from cipherpool_core.study.columns import Column
from cipherpool_core.study.document import Misplaced, Path, Source, unknown_key
from cipherpool_core.study.fields import MAX_QUERY, Name, Section, distinct
from cipherpool_core.study.privacy import Reveal, checked
from cipherpool_core.text import printable, suggestion

MAX_MEMBERS = 1000
MAX_COLUMNS = 1000
Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_MEMBERS)]
Options = TypeVar("Options", bound=Section)


class Table(Section):
    owners: Names | None = Field(None, alias="from")
    max_rows: int = Field(1_000_000, ge=1, le=10**12)
    max_per_key: int | None = Field(None, ge=1, le=10**12)
    columns: dict[str, Column] = Field(min_length=1, max_length=MAX_COLUMNS)

    @model_validator(mode="after")
    def _distinct_names(self) -> "Table":
        distinct(self.owners or (), ("from",))
        self.check_names(self.columns)
        return self

    @staticmethod
    def check_names(columns: Collection[str]) -> None:
        distinct(columns, ("columns",), keyed=True)
        for name in columns:
            if name.casefold() == "party":
                raise Misplaced(("columns", name), "party is built in. Rename this one, and set source: party")


class Server(Section):
    """What the study demands of a server. Whatever is left out is taken from the gateway."""

    operator: Name | None = None
    fingerprint: str | None = None


class Study(Section):
    """A study as its author wrote it. Keys that belong to its protocol are read with `options`."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(min_length=1, max_length=200)
    protocol: str = "shares"
    parties: Names
    named_recipients: Names | None = Field(None, alias="recipients")
    servers: dict[Name, Server] = Field(default_factory=dict)
    tables: dict[str, Table] = Field(min_length=1)
    query: str = Field("", min_length=1, max_length=MAX_QUERY)
    analyses: dict[Name, Analysis] = Field(default_factory=dict, max_length=MAX_ANALYSES)
    privacy: dict[str, Any] = Field(default_factory=dict)
    min_parties: int | None = Field(None, ge=1)
    deadline: datetime | None = None

    _source: Source = PrivateAttr(default_factory=Source)
    _first_minimum: bool = PrivateAttr(False)

    @classmethod
    def parse(cls, text: str | bytes, name: str = "the study") -> "Study":
        """Reads the text of a study file."""
        if isinstance(text, bytes):
            text = document.decode(text, name)
        return cls.from_data(*document.parse(text, name))

    @classmethod
    def from_data(cls, data: object, source: Source | None = None) -> "Study":
        source = source or Source()
        study = source.validate(cls, data)
        study._source = source
        return study

    def to_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def changed(self, settings: Mapping[str, object] | Mapping[Path, object]) -> "Study":
        """Returns a copy with some keys set. A key may be a path, like `tables.patients.max_rows`."""
        data = self.to_data()
        lines = dict(self._source.lines)
        for key, value in settings.items():
            path = tuple(key.split(".")) if isinstance(key, str) else key
            section: Any = data
            for step in path[:-1]:
                section = section.setdefault(step, {})
                if not isinstance(section, dict):
                    raise StudyError(f"Cannot set {key}: {step} holds no keys.")
            section[path[-1]] = copy.deepcopy(value)
            lines = {at: line for at, line in lines.items() if at[: len(path)] != path} | {path: 0}
        blocks = {at: line for at, line in self._source.blocks.items() if lines.get(at)}
        return self.from_data(data, Source(self._source.name, lines, blocks))

    def is_overdue(self, now: float) -> bool:
        """Returns whether the study has a deadline that has passed by `now`, in seconds since the epoch."""
        return self.deadline is not None and self.deadline.timestamp() <= now

    @property
    def question(self) -> str:
        """The query or the analyses, as text to show."""
        return self.query.strip() or "\n".join(f"{name}: {one.text}" for name, one in self.analyses.items())

    @property
    def has_models(self) -> bool:
        """Whether the parties stay for rounds once the study has closed."""
        return any(analysis.has_rounds for analysis in self.analyses.values())

    @property
    def recipients(self) -> tuple[str, ...]:
        return self.named_recipients or self.parties

    @property
    def members(self) -> tuple[str, ...]:
        """The parties, then the recipients that hold no data."""
        return tuple(dict.fromkeys(self.parties + self.recipients))

    @property
    def quorum(self) -> int:
        """The number of parties that must contribute."""
        return self.min_parties or len(self.parties)

    @property
    def insiders(self) -> tuple[str, ...]:
        """The parties that are also recipients."""
        return tuple(party for party in self.parties if party in self.recipients)

    @property
    def reveal(self) -> Reveal:
        """What the recipients can open. Noise protects every total, so under `epsilon` the default is all of them."""
        found: Reveal = self.privacy.get("reveal", "totals" if "epsilon" in self.privacy else "safe")
        return found

    @property
    def has_single_rows(self) -> bool:
        """Whether each table has one row at most, so that a party's row is its own input and not somebody's record."""
        return all(table.max_rows == 1 for table in self.tables.values())

    @property
    def has_first_minimum(self) -> bool:
        """Whether `min_group` means what it meant in release 0.1.0, which signed this study: it only counts rows."""
        return self._first_minimum

    def with_first_minimum(self) -> "Study":
        study = self.model_copy()
        study._first_minimum = True
        return study

    def owners(self, table: str) -> tuple[str, ...]:
        return self.tables[table].owners or self.parties

    def options(self, model: type[Options]) -> Options:
        """Returns the keys that the protocol adds, as a `model`. A key that `model` lacks too is an error."""
        extra = self.model_extra or {}
        for key in extra:
            if key not in model.keys():  # noqa: SIM118 - a class, not a mapping
                raise self.error((key,), str(unknown_key(key, self.keys() + model.keys())))
        return self._source.validate(model, extra)

    def error(self, path: Path, message: str, hint: str | None = None, line: int | None = None) -> StudyError:
        """Returns an error that points at a key of the file, or at a `line` within that key's text."""
        return StudyError(f"{self._source.place(path, line)}: {message}", hint)

    @model_validator(mode="before")
    @classmethod
    def _released_by_prefhe(cls, data: object) -> object:
        """Only PREFHE has the key `release`, so a study that sets it need not name that protocol too."""
        return (
            {**data, "protocol": "prefhe"}
            if isinstance(data, dict) and "release" in data and "protocol" not in data
            else data
        )

    @field_validator("privacy")
    @classmethod
    def _enforceable(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return checked(settings)

    @field_validator("deadline", mode="before")
    @classmethod
    def _moment(cls, value: object) -> datetime:
        text = str(value)
        try:
            if len(text) == len("2026-01-31"):
                return datetime.combine(date.fromisoformat(text), time(23, 59, 59), timezone.utc)
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
            if moment.tzinfo is not None:
                return moment.astimezone(timezone.utc)
        except (ValueError, OverflowError):
            pass
        raise ValueError("must be a date like 2026-01-31, or a time with its zone like 2026-01-31T17:00+01:00")

    @model_validator(mode="after")
    def _consistent(self) -> "Study":
        distinct(self.parties, ("parties",))
        distinct(self.recipients, ("recipients",))
        distinct(self.members, ("recipients",))
        distinct(self.tables, ("tables",), keyed=True)
        distinct(self.analyses, ("analyses",), keyed=True)
        if self.query and self.analyses:
            raise Misplaced(("query",), "cannot go with analyses. Make it one of them, with type: sql")
        if not (self.query or self.analyses or isinstance(self, Agreement)):
            raise Misplaced(("query",), "is required, unless the study has analyses")
        for name in self.tables:
            for index, owner in enumerate(self.owners(name)):
                if owner not in self.parties:
                    hint = suggestion(owner, self.parties)
                    raise Misplaced(("tables", name, "from", index), f"{owner} is not a party. {hint}")
        for name in self.privacy.get("trust", ()):
            if name not in self.parties:
                raise Misplaced(
                    ("privacy", "trust"), f"{printable(name[:80])} is not a party. {suggestion(name, self.parties)}"
                )
        if self.quorum > len(self.parties):
            raise Misplaced(("min_parties",), f"is more than the number of parties, {len(self.parties)}")
        return self


class Agreement(Study):
    """The terms of a log that is not about a query: who takes part, and the keys of its protocol."""

    tables: dict[str, Table] = Field(default_factory=dict)
    query: str = Field("", max_length=MAX_QUERY)
