"""Builds a `Result` from what the servers released."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from cipherpool._internal.results.analyses import AnalysisResult, Results
from cipherpool._internal.results.result import Result
from cipherpool._internal.results.table import Window
from cipherpool_core.crypto.attestation import SIMULATED
from cipherpool_core.errors import AnalysisError, VerificationError
from cipherpool_core.explain.noise import guarantee
from cipherpool_core.explain.release import notes as withholding_notes
from cipherpool_core.plan.decode.estimates import threshold
from cipherpool_core.plan.decode.intervals import Interval
from cipherpool_core.plan.expr.answer import Answer, Cell
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.step import Release
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import counted, listing, stamp


def _tally(reports: int, rejected: int) -> str:
    return f"{counted(reports, 'valid report')} counted, and {rejected:,} rejected."


def _noisy(terms: Terms) -> list[str]:
    if not (noise := terms.noise):
        return []
    hidden = (
        f" Groups whose noisy count is below {threshold(noise):,} are left out. One near that may be shown only by "
        "chance, and have far fewer rows than its interval says."
    ) * bool(terms.plan.keys)
    return [f"The numbers have noise, for {guarantee(noise)}. Each interval has 95% confidence or more.{hidden}"]


def _contributors(terms: Terms, counting: Collection[str]) -> tuple[tuple[str, ...], list[str]]:
    """Returns the parties whose rows count, and a note that names any others."""
    absent = [party for party in terms.study.parties if party not in counting]
    present = tuple(party for party in terms.study.parties if party in counting)
    return present, [f"No rows from {listing(absent)} are in this."] if absent else []


def of_analyses(terms: Terms, progress: Progress, release: Release, complaints: Sequence[str] = ()) -> Results:
    (present, absence), outcomes = _contributors(terms, progress.counted), dict[str, AnalysisResult | AnalysisError]()
    for name, found in release.findings.items():
        if found.answer is None:
            outcomes[name] = AnalysisError(
                " ".join([f"{name} has no result.", found.problem, *found.notes]), found.hint
            )
            continue
        given, work = terms.study.analyses[name], next(x.work for x in terms.analyses.items if x.analysis == name)
        rule = withholding_notes(terms, work) if given.type == "sql" and isinstance(work, Plan) else []
        table = Result.of(found.answer, present, (*absence, *found.notes, *rule, *complaints))
        at_risk = Result.of(found.at_risk, present, ()) if found.at_risk else None
        outcomes[name] = AnalysisResult(**vars(table), name=name, analysis=given, at_risk=at_risk)
    return Results(outcomes, present)


def of_parties(terms: Terms, progress: Progress, release: Release) -> Result:
    answer = release.answer if release.totals is None else terms.decode(release.totals)
    if answer is None:
        raise VerificationError("The servers released no totals.")
    present, notes = _contributors(terms, progress.counted if release.parties is None else release.parties)
    notes += [SIMULATED] * bool((enclave := having(terms, Enclave)) and enclave.policy.simulated)
    notes += [*release.notes, *_noisy(terms), *withholding_notes(terms)]
    if release.reports is not None:
        notes.append(_tally(release.reports, release.rejected))
    result = Result.of(answer, present, tuple(notes))
    return replace(result, reports=release.reports, rejected=release.rejected)


def of_windows(terms: Terms, windowed: Windowed, releases: Mapping[int, Release]) -> Result:
    """Returns all the windows as one table, whose first column is the start of each row's window."""
    plan, windows, faults = terms.plan, [], []
    rows: list[tuple[Cell, ...]] = []
    intervals: list[tuple[Interval | None, ...]] = []
    for round, release in releases.items():
        start, end = windowed.start_of(round), windowed.start_of(round + 1)
        try:
            answer = None if release.totals is None else terms.decode(release.totals)
        except VerificationError as error:  # The other windows are still good.
            answer = None
            faults.append(f"The window of {stamp(start)} is left out. {error.message}")
        windows.append(Window(start, end, release.reports or 0, release.rejected, answer is None))
        rows += [(stamp(start), *row) for row in (answer.rows if answer else ())]
        intervals += [(None, *row) for row in (answer.intervals if answer else ())]
    reports = sum(window.reports for window in windows if not window.withheld)
    rejected = sum(window.rejected for window in windows)
    notes = [_tally(reports, rejected), *faults, *_noisy(terms)]
    if withheld := [
        f"{stamp(windowed.start_of(r))} ({x.reports:,} valid)" for r, x in releases.items() if x.totals is None
    ]:
        notes.append(f"These windows are withheld, by min_batch or max_rejected: {listing(withheld, most=10)}.")
    columns, keys = ("window_start", *plan.columns), ("window_start", *plan.key_columns)
    answer = Answer(columns, ("text", *plan.kinds), tuple(rows), tuple(intervals), keys)
    return replace(Result.of(answer, (), tuple(notes)), reports=reports, rejected=rejected, windows=tuple(windows))
