"""Drafts a study from a question and the datasets that owners have published."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from cipherpool._internal.connection.roster import server_cards
from cipherpool._internal.datasets.judging import difference, may_propose, misses, outside
from cipherpool._internal.datasets.publishing import PublishedDataset
from cipherpool._internal.datasets.rules import REVEALS, Rules
from cipherpool_core.crypto.identity import Card
from cipherpool_core.errors import InputError, NotFoundError, StudyError
from cipherpool_core.registry import PROTOCOLS, admit, protocol_of
from cipherpool_core.runtime.scope import server_refs
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Column, Study
from cipherpool_core.study.document import Source
from cipherpool_core.text import listing, printable, suggestion

Offers = dict[str, dict[str, Rules]]
"""The rules of each dataset, by its name and then by its owner."""

Epsilon = float | str | Decimal


def offers_of(published: Sequence[PublishedDataset], names: Iterable[str], parties: Collection[str]) -> Offers:
    """Takes each dataset from all who publish it, or from those among `parties`. Nobody is left out silently."""
    offers: Offers = {}
    chosen = [x for x in published if not parties or x.owner.lower() in map(str.lower, parties)]
    for name in names:
        if not (found := [x for x in chosen if x.name.lower() == name.lower()]):
            who = f"None of {listing(parties)}" if parties else "No member"
            hint = suggestion(name, dict.fromkeys(x.name for x in chosen)) if chosen else "See: cipherpool datasets"
            raise NotFoundError(printable(f"{who} has published a dataset called {name}."), hint)
        offers[found[0].name] = {x.owner: x.rules for x in found}
    owners = {owner.lower() for own in offers.values() for owner in own}
    if idle := [party for party in parties if party.lower() not in owners]:
        raise NotFoundError(printable(f"{listing(idle)} has published none of {listing(offers)}."))
    return offers


def check_agreed(offers: Offers, me: str) -> None:
    """Stops a question to owners who do not all accept the asker and each other, since anyone can publish any name."""
    every = [(owner, rules) for own in offers.values() for owner, rules in own.items()]

    def accepts(owner: str, other: str) -> bool:
        own = (rules for name, rules in every if name == owner)
        return not any(outside([other], [owner, *x.parties]) or not may_propose([x], owner, me) for x in own)

    owners = list(dict.fromkeys(owner for owner, _ in every))
    if refusing := [owner for owner in owners if not all(accepts(owner, other) for other in owners)]:
        circles = ([x for x in owners if accepts(owner, x) and accepts(x, owner)] for owner in owners)
        options = " ".join(f"--party {owner}" for owner in max(circles, key=len) or owners)
        raise InputError(
            f"{listing(owners)} publish these datasets. The rules of {listing(refusing)} do not accept you, or not "
            "all the others as parties.",
            f"Say whom to ask, such as: {options}",
        )


def _covering(columns: Sequence[Column]) -> dict[str, Any] | None:
    """Returns one declaration that every owner's cells fit, or None if they declare the column too differently."""
    first, data = columns[0], columns[0].model_dump(mode="json", exclude_unset=True)
    if any(x.type != first.type or x.has_code != first.has_code for x in columns):
        return None
    if first.values:
        data["values"] = list({str(value): value for x in columns for value in x.values or ()}.values())
    elif first.min is not None:
        data |= {"min": min(columns, key=lambda x: x.low).min, "max": max(columns, key=lambda x: x.high).max}
    with suppress(ValueError):
        if not any(difference(Column.model_validate(data), own) for own in columns):
            return data
    return None


def _table(name: str, owners: Mapping[str, Rules]) -> dict[str, Any]:
    first, *others = tables = [rules.table for rules in owners.values()]
    shared = (key for key in first.columns if all(key in x.columns for x in others))
    columns = {key: own for key in shared if (own := _covering([x.columns[key] for x in tables]))}
    if not columns or any(x.max_per_key != first.max_per_key for x in others):
        problem = "another max_per_key" if columns else "no column that the others declare alike"
        raise InputError(f"An owner of {name} has {problem}.", f"Choose among {listing(owners)} with --party.")
    limits = {"max_rows": max(x.max_rows for x in tables), "max_per_key": first.max_per_key}
    return {"from": list(owners), **{key: most for key, most in limits.items() if most}, "columns": columns}


def _servers(protocol: str, every: Sequence[Rules], directory: Sequence[Card]) -> dict[str, object]:
    """Chooses servers that all the owners allow, where the gateway has others of the same role too."""
    pins: dict[str, object] = {}
    for role, wanted in PROTOCOLS[protocol].servers.items():
        cards = [card for card in directory if card.role == role]
        allowed = [x for x in cards if all(x.name.lower() in map(str.lower, rules.servers) for rules in every)]
        if len(cards) > len(chosen := allowed[: wanted[-1]]) >= wanted.start:
            pins |= {card.name: {"fingerprint": card.fingerprint} for card in chosen}
    return pins


def terms_of(study: Study, directory: Sequence[Card]) -> Terms:
    """Admits a study with the servers that it would get."""
    return admit(study, server_refs(server_cards(study, protocol_of(study), directory)))


def draft(
    offers: Offers,
    question: Mapping[str, object],
    me: str,
    directory: Sequence[Card],
    epsilon: Epsilon | None = None,
    exact: bool = False,
) -> Study:
    """Returns the study that the owners' rules fit best: exact if all of them allow that, and otherwise with noise."""
    if exact and epsilon is not None:
        raise InputError("An answer is either exact or under epsilon.")
    every = [rules for own in offers.values() for rules in own.values()]
    owners = list(dict.fromkeys(owner for own in offers.values() for owner in own))
    protocol = next((x for x in every[0].protocols if all(x in rules.protocols for rules in every)), "shares")
    tables = {name: _table(name, own) for name, own in offers.items()}
    servers = {"servers": pins} if (pins := _servers(protocol, every, directory)) else {}
    trust = {"trust": [me]} if me in owners and len(tables) > 1 else {}

    def admitted(privacy: dict[str, object]) -> Terms:
        data = {"name": "question", "protocol": protocol, "parties": owners, "recipients": [me], "tables": tables}
        study = Study.from_data({**data, **servers, **question, "privacy": privacy | trust}, Source("your question"))
        return terms_of(study, directory)

    def missed(terms: Terms) -> set[str]:
        by_owner = ((x, {name: own[x] for name, own in offers.items() if x in own}) for x in owners)
        return {miss.rule for owner, datasets in by_owner for miss in misses(datasets, terms, owner, me)}

    if epsilon is not None:
        return admitted({"epsilon": str(epsilon)}).study
    least = max(rules.min_group for rules in every)
    reveals = REVEALS[: min(REVEALS.index(rules.reveal) for rules in every) + 1]
    choices: list[dict[str, object]] = [{"reveal": x, **({"min_group": least} if least else {})} for x in reveals]
    if not exact and all(rules.epsilon_budget for rules in every):
        choices.append({"epsilon": str(min(min(x.epsilon_per_study, x.epsilon_budget or 0) for x in every))})
    sound: list[Terms] = []
    refusals: list[StudyError] = []
    for privacy in choices:
        try:
            sound.append(terms := admitted(privacy))
        except StudyError as error:
            refusals.append(error)
            continue
        if not missed(terms) & {"exact", "reveal"}:
            return terms.study
    if not sound:
        raise refusals[0]
    return sound[0].study
