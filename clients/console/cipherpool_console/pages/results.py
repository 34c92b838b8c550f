"""An answer as a table and charts, or a study's analyses with their figures, and their export."""

from typing import Literal

from fastapi import APIRouter, Response

from cipherpool import AnalysisResult, Result, Results, Status
from cipherpool._internal.results.analyses import DRAWN
from cipherpool._internal.results.result import MOST_CHARTS, WIDTH
from cipherpool_console.baseline import baseline_of
from cipherpool_console.context import Context, PageContext, Shown, download, grid_of
from cipherpool_console.pages.studies import StudyId
from cipherpool_core.errors import NotFoundError, StateError

router = APIRouter()

NARROW = 4.4
"""The width of a figure on a phone, in inches."""


def _kept(ctx: PageContext, key: str) -> Shown:
    if key not in ctx.results:
        raise NotFoundError("The console no longer has that result.", "It keeps the last few, while it runs.")
    return ctx.results[key]


def _one(shown: Shown, analysis: str) -> Result:
    if not isinstance(shown.result, Results):
        return shown.result
    if analysis not in shown.result:
        raise NotFoundError("The study has no result of that name.")
    return shown.result[analysis]


def _figures(result: Result) -> list[str]:
    """Returns the column of each chart, or one empty name for a figure of the whole result."""
    if isinstance(result, AnalysisResult) and result.analysis.type != "sql":
        return [""] * bool(result.analysis.type in DRAWN and result.rows)
    return list(result.measures[:MOST_CHARTS]) if result.rows[1:] else []


@router.get("/studies/{study_id}/result")
def of_study(ctx: Context, study_id: StudyId, question: int | None = None) -> Response:
    client, state = ctx.client, ctx.client.show(study_id)
    if state.status is Status.EVALUATING and not state.questions:
        raise StateError(f"There is no answer yet: {state.detail}.")
    result = client.analyses(study_id) if state.study.analyses else client.result(study_id, question=question)
    query = state.questions[(question or 0) - 1].sql if state.questions else state.study.query
    return kept(ctx, ctx.remember(Shown(state.study.name, result, query, study_id)))


@router.get("/results/{key}")
def kept(ctx: Context, key: str) -> Response:
    shown = _kept(ctx, key)
    template = "analyses" if isinstance(shown.result, Results) else "result"
    return ctx.page(template, key=key, shown=shown, grid_of=grid_of, baseline_of=baseline_of, figures=_figures)


@router.get("/results/{key}/figure")
def figure(ctx: Context, key: str, analysis: str = "", column: str = "", narrow: bool = False) -> Response:
    drawn = _one(_kept(ctx, key), analysis).to_svg(column or None, width=NARROW if narrow else WIDTH)
    return Response(drawn, media_type="image/svg+xml")


@router.get("/results/{key}/{form}")
def export(
    ctx: Context, key: str, form: Literal["csv", "json", "xlsx", "svg", "png"], analysis: str = "", column: str = ""
) -> Response:
    shown = _kept(ctx, key)
    name = column or analysis or shown.title
    if form in ("svg", "png"):
        drawn = _one(shown, analysis)
        return download(
            drawn.to_png(column or None) if form == "png" else drawn.to_svg(column or None).encode(), name, form
        )
    if form == "csv":
        return download(_one(shown, analysis).with_intervals().to_csv().encode(), name, form)
    whole = shown.result if isinstance(shown.result, Results) else shown.result.with_intervals()
    return download(whole.to_xlsx() if form == "xlsx" else whole.to_json().encode(), name, form)
