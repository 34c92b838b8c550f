"""Reads the editor's fields as a study. A part's fields share a prefix: `t.ID.`, `t.ID.c.ID.` or `a.ID.`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cipherpool import Study
from cipherpool_core.errors import InputError
from cipherpool_core.study import analyses, columns, document
from cipherpool_core.study.document import Source
from cipherpool_core.text import printable

Form = Mapping[str, str]

COLUMN_KEYS = {kind: (*needed, *optional, "missing", "source") for kind, (needed, optional) in columns.KEYS.items()}
ANALYSIS_KEYS = {kind: (*needed, *optional, "where") for kind, (needed, optional) in analyses.KEYS.items()}
PRIVACY_KEYS = ("reveal", "min_group", "epsilon")
_LISTS = ("values", "missing", "predictors", "columns")
_WHOLE = re.compile("0|-?[1-9][0-9]{0,39}")


def line_of(item: int | str) -> str:
    """Returns an item of a list as one line. It is quoted if it would otherwise be read back as something else."""
    return str(item) if _item(str(item)) == item and str(item).isprintable() and item != "" else json.dumps(item)


def _item(line: str) -> int | str:
    with suppress(ValueError):
        if isinstance(quoted := json.loads(line), str):
            return quoted
    return int(line) if _WHOLE.fullmatch(line.strip()) else line.strip()


def under(form: Form, prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in form.items() if key.startswith(prefix)}


def _named(form: Form, prefix: str, what: str) -> dict[str, Form]:
    """Returns the parts under a prefix, in the form's order, by the names that they were given."""
    found: dict[str, Form] = {}
    for part in dict.fromkeys(key.partition(".")[0] for key in under(form, prefix)):
        own = under(form, f"{prefix}{part}.")
        if not (name := own.get("name", "").strip()) or name in found:
            raise InputError(
                printable(f"Two {what} are called {name}.") if name else f"One of the {what} needs a name."
            )
        found[name] = own
    return found


def _section(fields: Form, keys: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """Takes only the fields that apply to the part's type. The form hides the others, and keeps what they hold."""
    section: dict[str, Any] = {"type": fields.get("type")}
    for key in keys.get(fields.get("type", ""), ()):
        text = fields.get(key, "")
        if key == "normalise":
            value: object = list(under(fields, "normalise."))
        elif key in _LISTS:
            value = [_item(line) for line in text.split("\n") if line.strip()]
        else:
            value = text == "on" if key in ("clip", "round") else _item(text) if key in ("min", "max") else text.strip()
        section |= {key: value} if value or type(value) is int else {}
    return section


def table_of(fields: Form) -> dict[str, Any]:
    table: dict[str, Any] = {"from": owners} if (owners := list(under(fields, "from."))) else {}
    table |= {key: value for key in ("max_rows", "max_per_key") if (value := fields.get(key, "").strip())}
    return table | {"columns": {name: _section(x, COLUMN_KEYS) for name, x in _named(fields, "c.", "columns").items()}}


def tables_of(form: Form) -> dict[str, Any]:
    if not (tables := _named(form, "t.", "tables")):
        raise InputError("Add a table first.")
    return {name: table_of(fields) for name, fields in tables.items()}


def study_of(form: Form) -> Study:
    data: dict[str, Any] = {key: form.get(key, "").strip() for key in ("name", "protocol")}
    data |= {"parties": list(under(form, "party.")), "recipients": list(under(form, "recipient."))}
    data["tables"] = tables_of(form)
    if not (data["parties"] and data["recipients"]):
        raise InputError("Tick at least one party, and one who gets the answer.")
    if form.get("asks") == "analyses":
        data["analyses"] = {name: _section(x, ANALYSIS_KEYS) for name, x in _named(form, "a.", "analyses").items()}
    else:
        data["query"] = form.get("query") or None
    privacy: dict[str, object] = {key: value for key in PRIVACY_KEYS if (value := form.get(key, "").strip())}
    if privacy := privacy | ({"trust": trusted} if (trusted := list(under(form, "trust."))) else {}):
        data["privacy"] = privacy
    more = document.parse(text, "the other settings")[0] if (text := form.get("more", "")).strip() else {}
    if not isinstance(more, Mapping):
        raise InputError("Write each other setting as KEY: VALUE.")
    study = Study.from_data(data, Source("the form"))
    return study.changed({str(key): value for key, value in more.items()}) if more else study


def others_of(study: Study) -> str:
    """Returns, as the text of the other settings, every key of a study for which the form has no field."""
    own = ("name", "protocol", "parties", "recipients", "tables", "query", "analyses", "privacy")
    rest = {key: value for key, value in study.to_data().items() if key not in own}
    rest |= {f"privacy.{key}": value for key, value in study.privacy.items() if key not in (*PRIVACY_KEYS, "trust")}
    return document.dump(rest) if rest else ""
