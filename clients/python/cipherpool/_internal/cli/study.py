"""The `study` commands. Each is one exchange with the gateway, after which a member may go offline."""

import math
import os
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Literal

import typer

import cipherpool
from cipherpool._internal.cli import showing, terminal
from cipherpool._internal.cli.terminal import say
from cipherpool_core.command_help import group
from cipherpool_core.errors import InputError
from cipherpool_core.text import counted, listing, printable, size

app = group("Take part in a study.")

StudyId = Annotated[str, typer.Argument(metavar="ID", help="The study's id, the start of it, or its name.")]
WaitOption = Annotated[bool, typer.Option("--wait", help="Wait for the others to approve.")]
DatasetOption = Annotated[str | None, typer.Option(metavar="NAME", help="The privacy budget to debit.")]
NoBudgetOption = Annotated[bool, typer.Option("--no-budget", help="These rows belong to none of your budgets.")]


def _dataset(name: str | None, no_budget: bool) -> str | Literal[False] | None:
    if name and no_budget:
        raise InputError("--dataset and --no-budget contradict each other.")
    return False if no_budget else name


def _report_budgets(client: "cipherpool.Client", study_id: str) -> None:
    for budget in cipherpool.Budgets(client.home).list():
        if study_id in budget.studies:
            say(f"This study is debited to {budget.name}, which has {budget.left:f} of its {budget.total:f} left.")


def _report(state: "cipherpool.StudyState") -> None:
    say(f"The study is {state.status}: {state.detail}.")


def _report_receipt(client: "cipherpool.Client", state: "cipherpool.StudyState") -> None:
    _report(state)
    if path := client.receipt(state.id):
        say(f"The gateway's receipt is in {path}.")
    elif state.study.question:
        say("Warning: you have no receipt for this. The gateway gave none, or your folder cannot be written to.")


def _proposed(study_id: str) -> None:
    print(study_id)
    say(f"Each party, you too, now runs: cipherpool study approve {study_id[:12]}")


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(f"{text}T00:00+00:00" if len(text) == 10 else text.replace("Z", "+00:00"))
    except ValueError:
        raise InputError("--since takes a date like 2026-01-31, or a time like 2026-01-31T17:00Z.") from None


@app.command()
def init(
    data: Annotated[str, typer.Argument(metavar="FILE", help="A sample of your table.")],
    party: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeat it for each party.")] = None,
    name: Annotated[str | None, typer.Option(help="The study's name. Default: the file's.")] = None,
    mapping: terminal.MappingOption = None,
    output: terminal.OutputOption = None,
) -> None:
    """Draft a study from a sample file. It never overwrites a file, and sends nothing."""
    with terminal.working("Reading"):
        draft = cipherpool.draft_study(data, name=name, parties=party or ("us", "them"), mapping=mapping)
    terminal.write(draft.text.encode(), output, replace=False)
    for warning in draft.warnings:
        say(f"Warning: {warning}")


@app.command()
def propose(
    study: terminal.StudyFile, protocol: terminal.ProtocolOption = None, settings: terminal.SetOption = None
) -> None:
    """Sign a study with everyone's keys in it, and print its id."""
    loaded = terminal.study_from(study, protocol, settings)
    with terminal.client() as client:
        _proposed(client.propose(loaded))


@app.command()
def repeat(study_id: StudyId, settings: terminal.SetOption = None) -> None:
    """Propose the same study afresh, and print its new id. A deadline moves on by as long as it was."""
    with terminal.client() as client:
        _proposed(client.repeat(study_id, terminal.overrides(None, settings)))


@app.command("list")
def list_studies() -> None:
    """List your studies, newest first."""
    with terminal.client() as client:
        rows = [
            (
                s.id[:12],
                s.name,
                s.status + " after a release" * s.disclosed,
                s.proposer,
                f"{datetime.fromtimestamp(s.created, timezone.utc):%Y-%m-%d %H:%M}",
            )
            for s in client.studies()
            if s.subject != "catalogue"
        ]
    terminal.print_columns(("id", "name", "status", "proposer", "proposed (UTC)"), rows)


@app.command()
def show(
    study_id: StudyId, messages: Annotated[bool, typer.Option("--messages", help="List its log too.")] = False
) -> None:
    """Show a study's question, its participants and how far it has come."""
    with terminal.client() as client:
        state = client.show(study_id)
    study = state.study
    print(printable(f"{study.name} ({state.id})\n{state.status}: {state.detail}\n\n{study.question.expandtabs()}\n"))

    def part(card: "cipherpool.Card") -> str:
        held = {"party": study.parties, "recipient": study.recipients}
        held["custodian"] = tuple(x.operator for x in state.cards if x.role == "share-holder")
        return ", ".join(role for role, names in held.items() if card.name in names) or f"run by {card.operator}"

    def step(name: str) -> str:
        done = {"approved the release": state.cleared, "contributed": state.contributed, "approved": state.approved}
        return next((what for what, names in done.items() if name in names), "")

    rows = [(x.name, part(x), step(x.name), state.releases.get(x.name, ""), x.fingerprint) for x in state.cards]
    terminal.print_columns(("name", "part", "so far", "release", "fingerprint"), rows)
    if state.questions:
        print()
        asked = [(str(x.number), x.asker, x.status, " ".join(x.sql.split())) for x in state.questions]
        terminal.print_columns(("question", "from", "status", "query"), asked)
    if messages:
        print()
        events = [
            (f"{e.time:%Y-%m-%d %H:%M:%S}", e.kind, e.sender, listing(e.readers, most=3), size(e.size))
            for e in state.events
        ]
        terminal.print_columns(("time (UTC)", "message", "from", "readable by", "size"), events)


@app.command()
def approve(
    study_id: StudyId,
    yes: terminal.YesOption = False,
    question: Annotated[int | None, typer.Option(metavar="N", help="Approve this question to your records.")] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Sign only if this table fits. For several: TABLE=FILE.")
    ] = None,
    mapping: terminal.MappingsOption = None,
) -> None:
    """Read who learns what, then sign the study. It asks first only at a terminal."""
    if mapping and not data:
        raise InputError("--mapping needs --data.")
    with terminal.client() as client:
        state = client.show(study_id)
        # Use the full id from here on, so that what is signed is what was shown.
        study_id, asked = state.id, next((x for x in state.questions if x.number == question), None)
        if question is not None and asked is None:
            raise InputError(f"The study has no question {question}.", f"See: cipherpool study show {study_id[:12]}")
        client.check_fingerprints(study_id)
        what, report = "study" if question is None else "question", None
        if data:
            files = terminal.by_table(data, "--data", state.study.tables)
            settings = terminal.by_table(mapping, "--mapping", state.study.tables)
            with terminal.working("Checking") as progress:
                report = client.check(study_id, files, mapping=settings, progress=progress)
        say(f"{client.explain(study_id, question=asked)}\n")
        if report:
            say(f"Your table fits, and nothing has been sent. It has {report}\n")
        if obstacle := client.obstacle(study_id):
            say(f"Warning: {obstacle}\n")
        terminal.confirm(f"Sign this {what}?", yes, f"The {what} was not approved.")
        _report(client.approve(study_id, question=asked))


@app.command()
def enrol(study_id: StudyId, wait: WaitOption = False) -> None:
    """Under prefhe-aes: send your AES key, encrypted, from a good connection. Contributions are then tiny."""
    with terminal.client() as client, terminal.working("Enrolling") as progress:
        client.enrol(study_id, wait=math.inf if wait else 0, progress=progress)
    say(f"Enrolled. Contribute with this same folder, {client.home.path}, which now holds the AES key.")
    say("Without it you cannot contribute, so back it up now: cipherpool identity backup FILE")


@app.command()
def contribute(
    study_id: StudyId,
    data: terminal.TablesOption,
    mapping: terminal.MappingsOption = None,
    wait: WaitOption = False,
    dataset: DatasetOption = None,
    no_budget: NoBudgetOption = False,
    round: Annotated[int | None, typer.Option(metavar="N", help="In a study with several rounds: which.")] = None,
) -> None:
    """Check your table, encrypt it and send it. Doing so again replaces it, or resumes a model's rounds."""
    with terminal.client() as client:
        tables = client.show(study_id).study.tables
        with terminal.working("Contributing") as progress:
            report = client.contribute(
                study_id,
                terminal.by_table(data, "--data", tables),
                mapping=terminal.by_table(mapping, "--mapping", tables),
                wait=math.inf if wait else 0,
                progress=progress,
                dataset=_dataset(dataset, no_budget),
                round=round,
            )
        say(f"Contributed {report}")
        _report_receipt(client, state := client.show(study_id))
        _report_budgets(client, state.id)


@app.command()
def ask(
    study_id: StudyId,
    sql: Annotated[str | None, typer.Argument(metavar="[SQL]", help="Default: the study's query.")] = None,
) -> None:
    """Put a question to a study's records, and print its number."""
    with terminal.client() as client:
        number, state = client.ask(study_id, sql), client.show(study_id)
    print(number)
    if state.questions[number - 1].status == "waiting for approval":
        say(f"Each other contributor now runs: cipherpool study approve {state.id[:12]} --question {number}")
    say(f"For the answer, run: cipherpool study result {state.id[:12]} --question {number}")


@app.command()
def token(
    study_id: StudyId,
    dataset: DatasetOption = None,
    no_budget: NoBudgetOption = False,
    replace: Annotated[bool, typer.Option("--replace", help="Void the present token, and print a new one.")] = False,
) -> None:
    """For a party of an open collection: print the token with which devices submit."""
    with terminal.client() as client:
        print(client.submission_token(study_id, dataset=_dataset(dataset, no_budget), replace=replace))
        _report_budgets(client, client.show(study_id).id)


@app.command()
def withdraw(study_id: StudyId) -> None:
    """Take your contribution back, before the study closes."""
    with terminal.client() as client:
        _report_receipt(client, client.withdraw(study_id))


@app.command()
def close(study_id: StudyId) -> None:
    """For the proposer: end collection now, if min_parties have contributed."""
    with terminal.client() as client:
        _report(client.close(study_id))


@app.command()
def release(
    study_id: StudyId,
    yes: terminal.YesOption = False,
    deny: Annotated[str | None, typer.Option(metavar="REASON", help="Say no instead.")] = None,
) -> None:
    """For a custodian: see who contributed to a closed study, and approve its release."""
    with terminal.client() as client:
        if deny is not None:
            return _report(client.deny_release(study_id, deny))
        state = client.show(study_id)
        if state.status is cipherpool.Status.EVALUATING:
            client.check_fingerprints(state.id)
            say(f"{client.explain(state.id)}\n\nThe answer is over the rows of {listing(state.contributed)}.")
            terminal.confirm("Approve its release?", yes, "The release was not approved.")
        return _report(client.approve_release(state.id, contributors=state.contributed))


@app.command()
def result(
    study_id: StudyId,
    form: terminal.FormatOption = None,
    output: terminal.OutputOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the study to close, or for a window.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only the windows from this date or time on.")
    ] = None,
    question: Annotated[int | None, typer.Option(metavar="N", help="Of a study of records. Default: the last.")] = None,
    analysis: terminal.AnalysisOption = None,
) -> None:
    """Print the answer."""
    start, seconds = _moment(since) if since else None, math.inf if wait else 0
    with terminal.client() as client, terminal.working("Waiting for the answer") as progress:
        show = showing.printer(study := client.show(study_id).study, analysis, form, output)
        if study.analyses and not start and question is None:
            answer: cipherpool.Result | cipherpool.Results = client.analyses(study_id, wait=seconds)
        else:
            answer = client.result(study_id, wait=seconds, since=start, question=question, progress=progress)
    show(answer)


@app.command()
def delete_result(
    study_id: StudyId,
    everywhere: Annotated[bool, typer.Option("--everywhere", help="Delete this machine's copy too.")] = False,
    yes: terminal.YesOption = False,
) -> None:
    """Delete the gateway's copy of your result now. It goes by itself 30 days after you have read it."""
    with terminal.client() as client:
        if everywhere:
            terminal.confirm("Delete your result for good?", yes, "The result was not deleted.")
        client.delete_result(study_id, everywhere=everywhere)
    say("Your result is deleted." if everywhere else f"The gateway's copy is deleted. Yours is in {client.home.path}.")


@app.command()
def verify(
    study: Annotated[str, typer.Argument(metavar="ID|FILE", help="A study, or a transcript that was saved.")],
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep the transcript, to check offline.")] = None,
) -> None:
    """Check every proof of a study under unlynx, with no secret. Exits 1 if anyone cheated, and says who."""
    with terminal.working("Verifying"):
        if os.path.isfile(study) or Path(study).suffix == ".zip":
            if save:
                raise InputError("--save takes a study's id, and this is a transcript already.")
            found = cipherpool.verify_transcript(study)
        else:
            with terminal.client() as client:
                found = client.verify(study, save)
    print(printable(f"Study {found.audit.id} ({found.audit.name}) is {found.audit.status}."))
    print(f"Verified: the {counted(found.audit.messages, 'signed message')} of its log.")
    print("".join(f"Verified: {line}.\n" for line in found.checked))
    print("".join(printable(f"Warning: {note}\n") for note in found.notes), end="")
    print("\n".join(map(str, found.findings)) or "Nobody cheated in any of that.")
    say("Anyone can make a valid transcript of a study of their own. Compare the id with yours.")
    if found.findings:
        raise typer.Exit(1)


@app.command()
def cancel(study_id: StudyId, reason: Annotated[str, typer.Option(help="Shown to everyone in it.")] = "") -> None:
    """End or decline a study that has not closed, or is in its rounds."""
    with terminal.client() as client:
        _report_receipt(client, client.cancel(study_id, reason))
