"""The admission rules for stored tables and their queries, and the disclosure shown to the owner."""

from dataclasses import astuple
from typing import Any

from pydantic import Field

from cipherpool_core.crypto import bfv
from cipherpool_core.plan.compiler import about_the_query, compile_plan
from cipherpool_core.plan.lower import stored
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.subject import Subject, check_features
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Section, Study, Table
from cipherpool_core.subjects.table.messages import MAX_WIRES, Formulation, storage_of, table_name
from cipherpool_core.subjects.table.storage import PAGE_ROWS, Storage
from cipherpool_core.text import counted

MOST_BITS = 360


class Options(Section):
    max_bits: int | None = Field(None, ge=1, le=MOST_BITS)
    """The widest value that a query can work out from one row. By default, the product of any two columns fits."""


def _placeholder(data: dict[str, Any]) -> str:
    name = next(iter(tables) if isinstance(tables := data.get("tables"), dict) else iter(()), "").replace('"', '""')
    return f'SELECT COUNT(*) FROM "{name}"'


class StoredTable(Subject):
    """A table has a query only while one is put to it. Version 1 of the signed format cannot leave the query out, and
    servers of release 0.1.0 check its plan, so there a count of the rows stands for none.
    """

    name, command, label, has_owner = "stored table", "table", "table ", True

    def compile(self, study: Study) -> Plan | None:
        return compile_plan(study, own_rows=True) if study.query else None

    def check(self, study: Study, plan: Plan | Analyses | None) -> None:
        """Does nothing, because `formulate` checks each query's plan."""

    def written(self, data: dict[str, Any]) -> dict[str, Any]:
        return {"query": _placeholder(data), **data}

    def read(self, data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if (key, value) != ("query", _placeholder(data))}

    def plan_digest(self, study: Study, plan: Plan | Analyses | None) -> bytes:
        return compile_plan(Study.from_data(self.written(study.to_data())), own_rows=True).digest


def _for_two_columns(table: Table) -> int:
    return 2 * max(max(-column.low, column.high) for column in table.columns.values()).bit_length() + 1


def _check_shape(study: Study, table: str) -> None:
    if study.members[1:]:
        raise study.error(
            ("parties" if study.parties[1:] else "recipients",),
            "a stored table has one owner, and nobody else can read it",
            "To compute between organisations, use protocol: shares.",
        )
    # Its owner may open every total, so `reveal` asks for nothing that it cannot have.
    for key, given in (("privacy", study.privacy.keys() - {"reveal", "trust"}), ("deadline", study.deadline)):
        if given:
            raise study.error((key,), "does not apply to a stored table, which only its owner reads")
    for name, column in study.tables[table].columns.items():
        if not column.has_code:
            hint = "Leave it out, or make it a category."
            raise study.error(("tables", table, "columns", name), "a stored table cannot hold a text key", hint)


def formulate(terms: Terms) -> Formulation:
    """Turns the terms' query into formulas over the stored vectors, or refuses it. It reads no stored data."""
    study, given = terms.study, terms.options.max_bits
    table = study.tables[terms.plan.table]
    check_features(study, terms.plan, {"moments", "zero_test", "listed"})
    with about_the_query(study):
        plan = stored.narrowed(terms.plan, table, given or _for_two_columns(table))
        formulas = tuple(stored.formulas(plan, table))
    needed = stored.bits_of(formulas)
    if needed > (given or MOST_BITS):
        raise study.error(
            ("query",),
            f"a value could need {needed} bits, and the limit is {given or MOST_BITS}",
            f"Store the table with max_bits of {needed} or more." if needed <= MOST_BITS else None,
        )
    return Formulation(plan, formulas)


def derive(terms: Terms) -> Storage:
    """Returns the layout. Once stored, a table is alone in its study and states `max_bits`, so it needs no planner."""
    table = terms.study.tables[table_name(terms)]
    bits = terms.options.max_bits or max(
        stored.bits_of(formulate(terms).formulas) if terms.compiled else 0, _for_two_columns(table)
    )
    return Storage(tuple(stored.wires_of(table)), bits, len(terms.servers) + 1)


def agreed(terms: Terms) -> list[object]:
    storage = storage_of(terms)
    return [storage.wires, storage.stride, bfv.PRIMES[: storage.lanes], astuple(bfv.STORED), PAGE_ROWS]


def admit(terms: Terms) -> None:
    study, name = terms.study, table_name(terms)
    _check_shape(study, name)
    if (wires := len(stored.wires_of(study.tables[name]))) > MAX_WIRES:
        raise study.error(
            ("tables", name, "columns"),
            f"the table would be stored as {wires:,} vectors, and the limit is {MAX_WIRES}",
            "A number takes two, and a category one for each value and one more.",
        )
    if terms.compiled:
        formulate(terms)


def explain(terms: Terms) -> Disclosure:
    storage = storage_of(terms)
    return Disclosure(
        f"the owner encrypts each column under its own key (BFV, 128-bit security, degree {bfv.STORED.ring}, "
        f"{counted(storage.lanes, 'plaintext prime')}), and stores it once. The evaluator filters, multiplies and "
        "adds the rows unread, and the owner decrypts and finishes the answer.",
        storage.pieces(1) * bfv.STORED.ciphertext_bytes,
        [
            "The owner's identity opens the table's key. Whoever holds it can read the table, and without it the "
            "table is lost. No server has a key, so the servers gain nothing by colluding.",
            "The answer is right if the evaluator follows the protocol. Hidden check values catch a fault, or a "
            "piece that is left out or swapped, but not an evaluator that alters a result on purpose.",
            "The servers must not see decrypted results. Once a result fails its checks, the owner's machine stops "
            "using the key, so that an evaluator cannot work it out from which results are accepted.",
        ],
        [],
        f" for each {PAGE_ROWS:,} rows or part of that",
        views={GATEWAY: "keeps the encrypted table, and sees all that the evaluator does."},
    )
