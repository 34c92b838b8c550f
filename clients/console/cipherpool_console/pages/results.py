"""An answer as a table and a chart, and its export."""

from typing import Literal

from fastapi import APIRouter, Response

from cipherpool import Status
from cipherpool_console import charts
from cipherpool_console.context import Context, PageContext, Shown, download, grid_of
from cipherpool_console.pages import analyses
from cipherpool_console.pages.studies import StudyId
from cipherpool_core.errors import NotFoundError, StateError

router = APIRouter()


def _kept(ctx: PageContext, key: str) -> Shown:
    if key not in ctx.results:
        raise NotFoundError("The console no longer has that result.", "It keeps the last few, while it runs.")
    return ctx.results[key]


@router.get("/studies/{study_id}/result")
def of_study(ctx: Context, study_id: StudyId, question: int | None = None) -> Response:
    state = ctx.client.show(study_id)
    if state.status is Status.EVALUATING and not state.questions:
        raise StateError(f"There is no answer yet: {state.detail}.")
    if state.study.analyses:
        return analyses.page(ctx, study_id, state.study.name)
    result = ctx.client.result(study_id, question=question)
    query = state.questions[(question or 0) - 1].sql if state.questions else state.study.query
    return kept(ctx, ctx.remember(Shown(state.study.name, result, query, state.study, study_id)))


@router.get("/results/{key}")
def kept(ctx: Context, key: str) -> Response:
    shown = _kept(ctx, key)
    grid, drawn = grid_of(shown.result.with_intervals()), charts.draw(shown.result, shown.study)
    return ctx.page("result", key=key, shown=shown, grid=grid, charts=drawn)


@router.get("/results/{key}/{form}")
def export(ctx: Context, key: str, form: Literal["csv", "json", "xlsx"]) -> Response:
    shown = _kept(ctx, key)
    result = shown.result.with_intervals()
    content = result.to_xlsx() if form == "xlsx" else (result.to_csv() if form == "csv" else result.to_json()).encode()
    return download(content, shown.title, form)
