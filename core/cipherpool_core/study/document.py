"""YAML as plain data that remembers its lines, so that any later error can point at one."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from cipherpool_core.errors import StudyError
from cipherpool_core.text import decoded, suggestion

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_NODES = 200_000  # Counted with aliases expanded.
MAX_PROBLEMS = 20

Path = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,39}")
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Source:
    """Where a document came from."""

    name: str = "the study"
    lines: Mapping[Path, int] = field(default_factory=dict)
    blocks: Mapping[Path, int] = field(default_factory=dict)
    """The first line of each `|` block: only there do a value's lines match the file's."""

    def place(self, path: Path, line_within: int | None = None) -> str:
        key = ".".join(step for step in path if isinstance(step, str))
        if line_within is not None and path in self.blocks:
            line = self.blocks[path] + line_within - 1
        else:
            parents = (path[:length] for length in range(len(path), 0, -1))
            line = next((self.lines[parent] for parent in parents if parent in self.lines), 0)
        return self.name + (f", line {line}" if line else "") + (f": {key}" if key else "")

    def validate(self, model: type[Model], data: object) -> Model:
        """Builds `model`, or raises one error that lists all that is wrong."""
        try:
            return model.model_validate(data)
        except ValidationError as error:
            problems = [f"{self.place(_path(item))}: {_wording(item)}" for item in error.errors()]
            raise StudyError("\n".join(problems[:MAX_PROBLEMS])) from None


class Misplaced(ValueError):
    """Raised by a validator to blame a key below the model that it validates."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.path = path


def unknown_key(key: object, known: list[str]) -> Misplaced:
    return Misplaced((str(key),), f"unknown key. {suggestion(str(key), known)}")


def _path(problem: ErrorDetails) -> Path:
    cause = problem.get("ctx", {}).get("error")
    path = tuple(step for step in problem["loc"] if step != "[key]")
    return path + cause.path if isinstance(cause, Misplaced) else path


def _wording(problem: ErrorDetails) -> str:
    mapping = "must be a mapping of keys to values"
    return {
        "missing": "is required",
        "tuple_type": "must be a list, like [a, b]",
        "dict_type": mapping,
        "model_type": mapping,
        "too_short": "must not be empty",
    }.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").replace("Input should", "must")


def decode(content: bytes, name: str) -> str:
    """Returns the text of a YAML file, in any encoding that YAML allows or that Windows editors write."""
    try:
        return decoded(content)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise StudyError(f"{name}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None


def dump(data: object) -> str:
    """Writes plain data as YAML that `parse` reads back."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.width, writer.sort_base_mapping_type_on_output = 120, False  # type: ignore[assignment]
    writer.dump(data, text)
    return text.getvalue()


def parse(text: str, name: str) -> tuple[Any, Source]:
    """Reads one YAML document.

    A scalar stays the text that was written, unless it is null or a plain whole number, so `NO`, `007`
    and `1.10` survive. The model that receives it knows which type it wants.
    """
    if len(text) > MAX_BYTES:
        raise StudyError(f"{name} is larger than the limit of {MAX_BYTES:,} bytes.")
    lines: dict[Path, int] = {}
    blocks: dict[Path, int] = {}

    def refuse(node: Node, problem: str) -> StudyError:
        return StudyError(f"{name}, line {node.start_mark.line + 1}: {problem}")

    def text_of(node: ScalarNode) -> str:
        """Joins surrogate pairs, since JSON, which is YAML too, writes a character past U+FFFF as two escapes."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise refuse(node, "a \\u escape stands for half of a character") from None

    def convert(node: Node, path: Path) -> Any:
        if len(path) > MAX_DEPTH or len(lines) > MAX_NODES:
            raise refuse(node, f"past the limit of {MAX_DEPTH} levels or {MAX_NODES:,} values")
        lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, ScalarNode):
            if node.style == "|":
                blocks[path] = node.start_mark.line + 2
            if node.style is None and node.value in _NULLS:
                return None
            return int(node.value) if node.style is None and _WHOLE_NUMBER.fullmatch(node.value) else text_of(node)
        if not isinstance(node, MappingNode):
            return [convert(item, (*path, index)) for index, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise refuse(key, "a key must be plain text")
            if (word := text_of(key)) in mapping:
                raise refuse(key, f"the key {word} appears twice")
            child = (*path, word)
            lines[child] = key.start_mark.line + 1
            mapping[word] = convert(value, child)
        return mapping

    reader = YAML(typ="base", pure=True)
    reader.max_depth = 2 * MAX_DEPTH
    try:
        root = reader.compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        start = error.context_mark
        context = f" ({error.context}, from line {start.line + 1})" if start and error.context else ""
        raise StudyError(
            f"{name}, line {mark.line + 1}: not valid YAML: {error.problem}{context}",
            "Indent with spaces, and quote text that holds a colon or a #.",
        ) from None
    except (YAMLError, RecursionError) as error:
        raise StudyError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    except (ValueError, OverflowError, AssertionError):  # The reader uses escapes and the version unchecked.
        raise StudyError(f"{name}: not valid YAML: a \\U escape or the %YAML version is out of range") from None
    return (convert(root, ()) if root is not None else None), Source(name, lines, blocks)
