"""The list of studies, one study with all that a member can do to it, and what its servers saw."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi import Path as InPath

from cipherpool import Budgets, ReadSettings
from cipherpool._internal.home.backup import is_backed_up
from cipherpool_console.context import Context, PageContext, Reply, Text, Uploads, download
from cipherpool_console.editor.fields import others_of
from cipherpool_core.errors import CipherpoolError, NotFoundError, ParkedError
from cipherpool_core.explain.study import CHANGES
from cipherpool_core.registry import protocol_of
from cipherpool_core.runtime.roles import GATEWAY, HOLDER
from cipherpool_core.runtime.subject import Query
from cipherpool_core.study import document

router = APIRouter()

StudyId = Annotated[str, InPath(pattern="^[0-9a-f]{64}$")]
"""The whole id, so that what is signed is what the page showed."""

MOST_MESSAGES = MOST_STUDIES = 300


@router.get("/")
def listing(ctx: Context) -> Response:
    studies, known = [x for x in ctx.client.studies() if x.subject == Query.name], confirmed(ctx)
    unconfirmed = [card.name for card in ctx.client.identities() if card.name.lower() not in known]
    to_do = {"awaiting": ctx.client.awaiting(), "unconfirmed": unconfirmed, "backed_up": is_backed_up(ctx.home)}
    return ctx.page("studies", studies=studies[:MOST_STUDIES], earlier=len(studies[MOST_STUDIES:]), **to_do)


def confirmed(ctx: PageContext) -> dict[str, str]:
    """Returns the confirmed fingerprints by name, plus the user's own and the gateway's, which the invite pinned."""
    return ctx.client._connection.confirmed()


@router.get("/studies/{study_id}")
def one(ctx: Context, study_id: StudyId) -> Response:
    client = ctx.client
    state = client.show(study_id)
    study, waiting = state.study, [x for x in state.questions if x.status == "waiting for approval"]
    asked = explanation = None
    tables: list[str] = []
    with suppress(CipherpoolError):  # A question that cannot be answered must not hide the study.
        asked = client.explain(study_id, question=waiting[0]) if waiting else None
    with suppress(ParkedError):
        explanation, tables = client.explain(study_id), client.own_tables(study_id)
    return ctx.page(
        "study",
        state=state,
        stage=state.detail.removesuffix("".join(f". {holdup}" for holdup in state.holdups)),
        study=study,
        is_study=isinstance(protocol_of(study).subject, Query),
        options=study.model_extra or {},
        others=others_of(study),
        text=document.dump(study.to_data()),
        changes=explanation.sections.get(CHANGES, ()) if explanation else (),
        custodians=[card.operator for card in state.cards if card.role == HOLDER],
        explanation=explanation,
        question=waiting[0] if waiting else None,
        asked=asked,
        confirmed=confirmed(ctx),
        obstacle=client.obstacle(study_id),
        receipt=client.receipt(study_id),
        tables=tables,
        budgets=Budgets(client.home).list(),
        activity=ctx.activity.get(study_id, ""),
        most=MOST_MESSAGES,
    )


@router.get("/studies/{study_id}/servers")
def servers(ctx: Context, study_id: StudyId) -> Response:
    state, events = ctx.client.show(study_id), list(enumerate(ctx.client.messages(study_id), 1))
    views = [
        (card, [(at, x) for at, x in events if card.role == GATEWAY or card.name in (x.sender, *x.readers)])
        for card in state.cards
        if card.operator
    ]
    return ctx.page("servers", state=state, views=views, most=MOST_MESSAGES)


@router.get("/studies/{study_id}/file")
def study_file(ctx: Context, study_id: StudyId) -> Response:
    study = ctx.client.show(study_id).study
    return download(document.dump(study.to_data()).encode(), study.name, "yaml")


@router.get("/studies/{study_id}/audit")
def audit(ctx: Context, study_id: StudyId) -> Response:
    with tempfile.TemporaryDirectory() as folder:
        ctx.client.export_audit(study_id, path := Path(folder) / "log")
        return download(path.read_bytes(), f"audit-{study_id[:12]}", "jsonl")


@router.get("/studies/{study_id}/receipt")
def receipt(ctx: Context, study_id: StudyId) -> Response:
    if not (path := ctx.client.receipt(study_id)):
        raise NotFoundError("This machine has no receipt from the study.")
    return download(path.read_bytes(), path.stem, "json")


@router.post("/studies/{study_id}/token")
def replace_token(ctx: Context, study_id: StudyId) -> Reply:
    code = ctx.client.submission_token(study_id, replace=True)
    return {"notice": f"The old token no longer works. Give the devices this one:\n{code}", "here": True}


@router.post("/studies/{study_id}/delete-result")
def delete_result(ctx: Context, study_id: StudyId) -> Reply:
    ctx.client.delete_result(study_id)
    return {"notice": "The gateway's copy is deleted. This machine has its own."}


@router.post("/studies/{study_id}/approve")
def approve(ctx: Context, study_id: StudyId, file: Uploads, filename: str = "", mapping: str = "") -> Reply:
    """If the owner has chosen its file, the study is signed only if that fits."""
    ctx.client.approve(study_id, data=file if filename else None, mapping=_settings_for(file, mapping))
    return {"notice": "You have approved the study."}


@router.post("/studies/{study_id}/decline")
def decline(ctx: Context, study_id: StudyId, reason: Text = "") -> Reply:
    ctx.client.cancel(study_id, reason)
    return {"notice": "You have ended the study."}


@router.post("/studies/{study_id}/withdraw")
def withdraw(ctx: Context, study_id: StudyId) -> Reply:
    ctx.client.withdraw(study_id)
    return {"notice": "You have withdrawn your contribution."}


@router.post("/studies/{study_id}/close")
def close(ctx: Context, study_id: StudyId) -> Reply:
    ctx.client.close(study_id)
    return {"notice": "You have closed the study."}


@router.post("/studies/{study_id}/repeat")
def repeat(ctx: Context, study_id: StudyId) -> Reply:
    return ctx.go(f"/studies/{ctx.client.repeat(study_id)}")


@router.post("/studies/{study_id}/release")
def release(ctx: Context, study_id: StudyId, contributors: Text) -> Reply:
    ctx.client.approve_release(study_id, contributors=contributors.split())
    return {"notice": "You have approved the release."}


@router.post("/studies/{study_id}/veto")
def veto(ctx: Context, study_id: StudyId, reason: Text = "") -> Reply:
    ctx.client.deny_release(study_id, reason)
    return {"notice": "You have said no to the release."}


@router.post("/studies/{study_id}/ask")
def ask(ctx: Context, study_id: StudyId, sql: Text) -> Reply:
    return {"notice": f"That is question {ctx.client.ask(study_id, sql)}."}


@router.post("/studies/{study_id}/questions/{number}")
def consent(ctx: Context, study_id: StudyId, number: int) -> Reply:
    """A question's text is signed under its number, and so cannot have changed since it was shown."""
    for asked in ctx.client.show(study_id).questions:
        if asked.number == number:
            ctx.client.approve(study_id, question=asked)
            return {"notice": f"You have approved question {number}."}
    raise NotFoundError(f"The study has no question {number}.")


def settings_from(text: str) -> ReadSettings | None:
    return ReadSettings.parse(text.encode(), "the reading settings") if text.strip() else None


def _settings_for(file: Path | dict[str, Path], mapping: str) -> Any:
    """Where a party gives several tables, the settings of each are under its name."""
    if isinstance(file, Path):
        return settings_from(mapping)
    return document.parse(mapping, "the settings")[0] if mapping.strip() else None


@router.post("/studies/{study_id}/check")
def check_file(ctx: Context, study_id: StudyId, file: Uploads, mapping: str = "") -> Reply:
    report = ctx.client.check(study_id, file, mapping=_settings_for(file, mapping))
    return {"notice": f"No problems. {report} Nothing has been sent."}


@router.post("/studies/{study_id}/contribute")
def contribute(
    ctx: Context, study_id: StudyId, file: Uploads, mapping: str = "", dataset: str = "", round: int | None = None
) -> Reply:
    """Contributes an uploaded file. `dataset` is a colon followed by a privacy budget's name, or `none`."""

    def progress(stage: str, fraction: float) -> None:
        ctx.activity[study_id] = f"{stage}: {fraction:.0%}" if fraction else stage

    try:
        budget = dataset.removeprefix(":") or None
        report = ctx.client.contribute(
            study_id,
            file,
            mapping=_settings_for(file, mapping),
            progress=progress,
            round=round,
            dataset=False if dataset == "none" else budget,
        )
    finally:
        ctx.activity.pop(study_id, None)
    return {"notice": f"Encrypted and sent: {report}"}
