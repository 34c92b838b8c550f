"""The results of a study's analyses, with their figures, and their export."""

from typing import Literal

from fastapi import APIRouter, Response

from cipherpool._internal.results.analyses import DRAWN
from cipherpool_console.context import Context, PageContext, download, grid_of
from cipherpool_console.pages.studies import StudyId
from cipherpool_core.errors import NotFoundError

router = APIRouter()


def page(ctx: PageContext, study_id: str, title: str) -> Response:
    results = ctx.client.analyses(study_id)
    grids = {name: grid_of(result) for name, result in results.items()}
    drawn = [name for name, result in results.items() if result.analysis.type in DRAWN and result.rows]
    return ctx.page("analyses", title=title, study_id=study_id, results=results, grids=grids, drawn=drawn)


@router.get("/studies/{study_id}/analyses/{form}")
def export_all(ctx: Context, study_id: StudyId, form: Literal["json", "xlsx"]) -> Response:
    results = ctx.client.analyses(study_id)
    content = results.to_xlsx() if form == "xlsx" else results.to_json().encode()
    return download(content, ctx.client.show(study_id).study.name, form)


@router.get("/studies/{study_id}/analyses/{name}/{form}")
def export_one(ctx: Context, study_id: StudyId, name: str, form: Literal["csv", "svg", "png", "figure"]) -> Response:
    if name not in (results := ctx.client.analyses(study_id)):
        raise NotFoundError("The study has no result of that name.")
    result = results[name]
    if form == "figure":
        return Response(result.to_png(), media_type="image/png")
    content = result.to_png() if form == "png" else (result.to_csv() if form == "csv" else result.to_svg()).encode()
    return download(content, name, form)
