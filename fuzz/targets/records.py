"""The body of every kind of message in every protocol, and envelopes and cards, as MessagePack."""

import re
from typing import Any

import msgpack

from cipherpool_core.crypto.identity import Card
from cipherpool_core.crypto.shamir import Locked
from cipherpool_core.record import FORMAT, Record
from cipherpool_core.registry import PROTOCOLS
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.extensions.custody import CLEARANCE
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.base import APPROVAL
from cipherpool_core.runtime.lifecycles.questions import QUESTION
from cipherpool_core.runtime.scope import SignedStudy
from fuzz.edits import NONE, edited
from fuzz.target import Target, split


def _least(schema: dict[str, Any], named: dict[str, Any]) -> Any:
    """A small value of a JSON schema, with an item in every list."""
    if schema.get("default") and schema.get("type") == "string" and "format" not in schema:
        return schema["default"]  # It may have rules that its schema does not show.
    if "$ref" in schema:
        return _least(named[schema["$ref"].rpartition("/")[2]], named)
    if "anyOf" in schema:
        return _least(schema["anyOf"][0], named)
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    if "properties" in schema:
        return {key: _least(field, named) for key, field in schema["properties"].items()}
    if schema["type"] == "object":
        (values,) = schema.get("patternProperties", {}).values() or [schema["additionalProperties"]]
        return {"a": _least(values, named)}
    if schema["type"] == "array":
        return [
            _least(item, named) for item in schema.get("prefixItems") or [schema["items"]] * schema.get("minItems", 1)
        ]
    if schema["type"] == "string":
        exactly = re.search(r"\{(\d+)\}", schema.get("pattern", ""))
        text = "a" * (int(exactly[1]) if exactly else schema.get("minLength", 1))
        return text.encode() if "format" in schema else text
    return False if schema["type"] == "boolean" else schema.get("minimum", 0)


def records() -> Target:
    kinds: list[Kind[Any]] = [APPROVAL, QUESTION, CLEARANCE]
    kinds += [kind for protocol in PROTOCOLS.values() for kind in protocol.kinds]
    classes: list[type[Record]] = list(dict.fromkeys([Message, Card, SignedStudy, Locked, *(k.body for k in kinds)]))
    schemas = [body.model_json_schema() for body in classes]
    honest = [[FORMAT, _least(schema, schema.get("$defs", {}))] for schema in schemas]

    def read(data: bytes) -> None:
        which, data = split(data, len(classes))
        raw, data = split(data, 2)
        record = classes[which].unpack(data if raw else msgpack.packb(edited(honest[which], data)))
        assert classes[which].unpack(record.pack()) == record

    seeds = [bytes([at, 0]) + NONE for at in range(len(classes))]
    return Target(read, seeds + [bytes([at, 1]) + msgpack.packb(value) for at, value in enumerate(honest)])
