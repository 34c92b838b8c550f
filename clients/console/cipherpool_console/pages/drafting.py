"""The form that drafts a study."""

import io
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response
from ruamel.yaml import YAML

from cipherpool import Study, draft_study
from cipherpool_console.context import Context, Reply, Upload, download
from cipherpool_console.pages.studies import settings_from
from cipherpool_core.crypto.identity import MEMBER
from cipherpool_core.errors import InputError
from cipherpool_core.protocols import QUERY_PROTOCOLS
from cipherpool_core.study import document

router = APIRouter(prefix="/draft")

Form = dict[str, str]
_FIELDS = {
    "integer": ("min", "max", "currency"),
    "decimal": ("min", "max", "places", "currency"),
    "date": ("min", "max"),
    "timestamp": ("min", "max", "timezone"),
}


@router.get("")
def blank(ctx: Context) -> Response:
    members = [card.name for card in ctx.client.identities() if card.role == MEMBER]
    return ctx.page("draft", members=members, protocols=[protocol.name for protocol in QUERY_PROTOCOLS])


@router.post("/sample")
def from_sample(ctx: Context, file: Upload, mapping: str = "") -> Response:
    draft = draft_study(file, mapping=settings_from(mapping))
    left_out = [line.strip(" #") for line in draft.text.splitlines() if line.startswith("      # ")]
    warnings = [warning.replace(f"{file.parent}/", "") for warning in draft.warnings]
    return ctx.page("sample", study=draft.study, table=draft.study.tables["records"], notes=[*warnings, *left_out])


def _ticked(form: Form, prefix: str) -> list[str]:
    return [key.removeprefix(prefix) for key in form if key.startswith(prefix)]


def _column(form: Form, at: str) -> dict[str, Any]:
    def field(name: str) -> str:
        return form.get(f"{name}.{at}", "").strip()

    column: dict[str, Any] = {"type": field("type")}
    column |= {key: field(key) for key in (*_FIELDS.get(field("type"), ()), "source") if field(key)}
    if field("type") == "category":
        lines = filter(None, map(str.strip, field("values").splitlines()))
        column["values"] = [int(x) if x.isdecimal() and len(x) < 19 and str(int(x)) == x else x for x in lines]
    return column | ({"round": True} if field("round") and field("type") == "decimal" else {})


def _study(form: Form) -> Study:
    if "query" not in form:
        raise InputError("Choose a sample file first.")
    if not _ticked(form, "party.") or not _ticked(form, "recipient."):
        raise InputError("Tick at least one party, and one who gets the answer.")
    columns = {form.get(f"name.{at}", ""): _column(form, at) for at in _ticked(form, "use.")}
    data: dict[str, Any] = {key: form.get(key, "") for key in ("name", "protocol")}
    data |= {"parties": _ticked(form, "party."), "recipients": _ticked(form, "recipient.")}
    data |= {"tables": {"records": {"max_rows": form.get("max_rows"), "columns": columns}}, "query": form["query"]}
    if privacy := {key: value for key in ("reveal", "min_group", "epsilon") if (value := form.get(key, "").strip())}:
        data["privacy"] = privacy
    more = document.parse(text, "the other settings")[0] if (text := form.get("more", "")).strip() else {}
    if not isinstance(more, Mapping):
        raise InputError("Write each other setting as KEY: VALUE.")
    study = Study.from_data(data)
    return study.changed({str(key): value for key, value in more.items()}) if more else study


@router.post("/explain")
def explain(ctx: Context, form: Form) -> Response:
    return ctx.page("preview", explanation=ctx.client.preview(_study(form)))


@router.post("/file")
def save(form: Form) -> Response:
    study, writer, text = _study(form), YAML(), io.StringIO()
    writer.dump(study.to_data(), text)
    return download(text.getvalue().encode(), study.name, "yaml")


@router.post("/propose")
def propose(ctx: Context, form: Form) -> Reply:
    return ctx.go(f"/studies/{ctx.client.propose(_study(form))}")
