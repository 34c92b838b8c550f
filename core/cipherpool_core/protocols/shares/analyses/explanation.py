"""What `explain` says of the protocol for analyses: what it rests on."""

from cipherpool_core.protocols import two_servers
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.explanation import OF_A_CIRCUIT, altering
from cipherpool_core.protocols.shares.samples import LEAST_ROWS
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import size

_OVERHEAD_BYTES = 400
"""About what the sealed seed and the sealed digest of the rows add to an upload."""

_ROUNDS = (
    "Each party works out every round's coefficients by itself, from sums that it has checked against a secret of the "
    "parties, so a server cannot steer them. A party that lies about its own sums can."
)
_WARY = (
    "The others then decline coefficients that fit their own rows far worse than none, as those that single out a row "
    "do. That limits what such a party learns about extreme rows, and is no proof that it learns nothing. A server "
    "that departs from the protocol could also let a withheld model into the rounds, which every party sees."
)
_UNWARY = "It can then read single rows of the others, since this study does not withhold small groups."


def explain(terms: Terms) -> Disclosure:
    layout, rounds = m.layout_of(terms), m.has_rounds(terms)
    summary = (
        "each party splits its own totals into two random shares, one for each server. The servers work out what may "
        "be shown in a garbled circuit, and each sends the recipients a share of it."
    )
    if rounds:
        summary += " In each round of a fit they add up the parties' shares, and only the sums are opened."
    sampled = " It could also open the values behind a quantile." * bool(layout.sampled)
    steering = f"{_ROUNDS} {_WARY if terms.analyses.viewers else _UNWARY}"
    conditions = [two_servers.APART, OF_A_CIRCUIT + sampled, two_servers.HONEST_INPUTS, *[steering] * rounds]
    if custody := terms.options.custody:
        conditions += [*two_servers.custody_conditions(custody), two_servers.ERASES_KEY]
    sizes = (
        f"A quartile of a wide column is found among single values. Past {LEAST_ROWS} of them, every member sees "
        "roughly how many a party has. A party's check of its table says whether the study takes so many."
    )
    each_round = f", and up to {size(m.round_bytes(terms))} in each round" * rounds
    warnings = [
        *altering(terms, terms.study.members if rounds else terms.study.recipients),
        *two_servers.unknown_operators(terms),
    ]
    return Disclosure(summary, layout.size + _OVERHEAD_BYTES, conditions, warnings, each_round, [sizes] * bool(sampled))
