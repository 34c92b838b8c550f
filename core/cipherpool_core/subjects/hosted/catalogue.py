"""A client asks one host which tables it has. A query is then signed with those facts in it."""

from cipherpool_core.record import Record
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.roles import HOST, PARTY, RECIPIENT, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.runtime.subject import Subject
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Section
from cipherpool_core.study.fields import Name
from cipherpool_core.subjects.hosted.facts import MAX_ID_BYTES, Allowance, TableFacts, TableReader


class Enquiry(Subject):
    name, command, label = "catalogue", "select", "catalogue of a table host"


class Options(Section):
    host: Name
    ids_of: Name | None = None


class Listing(Record):
    tables: list[TableFacts]
    ids: list[str]
    allowance: Allowance


ENQUIRY = Kind("enquiry", Note, (PARTY,), (HOST,), (Status.COLLECTING,), "a request for its tables", contribution=True)
LISTING = Kind(
    "listing", Listing, (HOST,), (RECIPIENT,), (Status.EVALUATING,), "the tables' sizes, columns and row ids",
    sealed=True, max_bytes=lambda terms: MAX_ID_BYTES + 10**7,
)  # fmt: skip


@step(HOST, Status.EVALUATING, emits=(LISTING,), last=True)
def list_tables(ctx: StepContext) -> Outcome:
    reader: TableReader = ctx.equipment
    tables, wanted = list(reader.tables()), (ctx.scope.options.ids_of or "").lower()
    ids = next((reader.ids(table) for table in tables if table.name.lower() == wanted), [])
    return Outcome([LISTING(Listing(tables=tables, ids=ids, allowance=reader.allowance))])


def admit(terms: Terms) -> None:
    study = terms.study
    if len(study.members) > 1 or study.deadline or study.privacy:
        raise study.error(("parties",), "a catalogue has one client, no deadline and no privacy settings")


def explain(terms: Terms) -> Disclosure:
    return Disclosure(f"{terms.options.host} tells {terms.study.parties[0]} which tables it has.", 0, [], [])
