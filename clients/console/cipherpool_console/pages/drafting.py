"""The form that drafts a study: from samples, from a study file, or from the datasets that owners have published."""

from typing import Any, get_args

from fastapi import APIRouter, Response

from cipherpool import Study, draft_study, load_study
from cipherpool_console.context import Context, PageContext, Reply, Text, Upload, download
from cipherpool_console.editor import fields
from cipherpool_console.pages.datasets import readable
from cipherpool_console.pages.studies import settings_from
from cipherpool_core.crypto.identity import MEMBER
from cipherpool_core.protocols import QUERY_PROTOCOLS
from cipherpool_core.study import document
from cipherpool_core.study.columns import Blemish

router = APIRouter(prefix="/draft")

Form = dict[str, str]


def editor(ctx: PageContext, template: str, study: Study | None = None, **values: Any) -> Response:
    """Renders the editor or a part of it. A study's members and protocol are offered even if they are unknown."""
    enrolled = (card.name for card in ctx.client.identities() if card.role == MEMBER)
    return ctx.page(
        template,
        study=study,
        members=list(dict.fromkeys([*(study.members if study else ()), *enrolled])),
        protocols=list(dict.fromkeys([*(x.name for x in QUERY_PROTOCOLS), *([study.protocol] if study else [])])),
        others=fields.others_of(study) if study else "",
        column_keys=fields.COLUMN_KEYS,
        analysis_keys=fields.ANALYSIS_KEYS,
        blemishes=get_args(Blemish),
        line_of=fields.line_of,
        **values,
    )


@router.get("")
def blank(ctx: Context, sql: str = "") -> Response:
    return editor(ctx, "draft", ctx.client.datasets.draft(sql) if sql else None, published=readable(ctx)[0])


@router.post("/load")
def from_file(ctx: Context, file: Upload) -> Response:
    return editor(ctx, "editor/whole", load_study(file))


@router.post("/published")
def from_datasets(ctx: Context, sql: Text) -> Response:
    return editor(ctx, "editor/whole", ctx.client.datasets.draft(sql))


@router.post("/sample")
def from_sample(ctx: Context, file: Upload, mapping: str = "", count: int = 0, alone: bool = False) -> Response:
    """Returns a table to add after `count` others. One that is `alone` is to be stored, and so has no owners."""
    draft = draft_study(file, mapping=settings_from(mapping))
    left_out = [line.strip(" #") for line in draft.text.splitlines() if line.startswith("      # ")]
    notes = [*(warning.replace(f"{file.parent}/", "") for warning in draft.warnings), *left_out]
    name, table = "records" + f"_{count + 1}" * bool(count), draft.study.tables["records"]
    first = {} if alone or count else {"name": draft.study.name, "query": draft.study.query}
    return editor(ctx, "editor/part", part="table", name=name, table=table, notes=notes, alone=alone, suggested=first)


@router.post("/parts/{part}")
def new_part(ctx: Context, part: str, prefix: str = "") -> Response:
    """Returns an empty table, column or analysis."""
    return editor(
        ctx, "editor/part", part=part, prefix=prefix, name="", table=None, notes=[], alone=False, suggested={}
    )


@router.post("/explain")
def explain(ctx: Context, form: Form) -> Response:
    explanation = ctx.client.preview(study := fields.study_of(form))
    return ctx.page("preview", explanation=explanation, agents=ctx.client.datasets.check(study))


@router.post("/file")
def save(form: Form) -> Response:
    study = fields.study_of(form)
    return download(document.dump(study.to_data()).encode(), study.name, "yaml")


@router.post("/propose")
def propose(ctx: Context, form: Form) -> Reply:
    return ctx.go(f"/studies/{ctx.client.propose(fields.study_of(form))}")
