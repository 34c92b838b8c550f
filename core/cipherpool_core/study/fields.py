"""The building blocks of the study file's sections."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StrictBool, model_validator

from cipherpool_core.study.document import Misplaced, Path, unknown_key

MAX_QUERY = 200_000
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"


class Section(BaseModel):
    """A mapping in which an unknown key is an error, and a key with no value takes its default."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, serialize_by_alias=True)

    @classmethod
    def keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = cls.keys()
        for key in data:
            if key not in known and cls.model_config.get("extra") != "allow":
                raise unknown_key(key, known)
        return {key: value for key, value in data.items() if value is not None or key not in known}


def check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(f"{name[:70]!r} is not a name: use up to 63 letters, digits, '-', '_' and '.'")
    return name


def distinct(names: Iterable[str], path: Path, keyed: bool = False) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name.casefold() in seen:
            raise Misplaced((*path, name if keyed else index), f"{name} appears twice (case is ignored)")
        seen.add(name.casefold())


def _flag(value: object) -> object:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("must be true or false")
    return str(value).lower() == "true"


Name = Annotated[str, AfterValidator(check_name)]
Flag = Annotated[StrictBool, BeforeValidator(_flag)]
