"""What `explain` says of a study under `shares`: what each server learns, and what that rests on."""

from collections.abc import Sequence

from cipherpool_core.crypto.products import DEGREE, modulus_sizes
from cipherpool_core.protocols import two_servers
from cipherpool_core.protocols.pseudonyms import matches_keys
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.release.rehearsal import capacity, grows, most_for_a_party
from cipherpool_core.protocols.shares.samples import LEAST_ROWS
from cipherpool_core.protocols.shares.sharding import FEW_PARTIES
from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import counted

_OVERHEAD_BYTES = 300
"""About what the sealed seed, the tag and the check values add to an upload."""
OF_A_CIRCUIT = (
    "A server that departs from the protocol learns nothing by itself. With a recipient's help it could open "
    "totals that the answer withholds, whether a party that is a recipient has a small group, and each party's "
    "own extreme where the query asks for one."
)


def explain(terms: Terms) -> Disclosure:
    upload, unit = m.row_bytes(terms), ""
    if matches_keys(terms):
        label = terms.plan.labels.width if terms.plan.labels and not terms.plan.labels.holder else 0
        upload, unit = upload + m.PSEUDONYM_BYTES + label, " for each label" if label else " for each key"
    else:
        upload = upload * (terms.plan.join.slots if terms.plan.join else 1) + _OVERHEAD_BYTES
    return Disclosure(_summary(terms), upload, _conditions(terms), _warnings(terms), unit, _also_revealed(terms))


def _summary(terms: Terms) -> str:
    what = "what it can work out alone" if terms.plan.program else "its own totals"
    text = f"each party splits {what} into two random shares, one for each server. Each server adds up its shares"
    if terms.plan.program:
        layout = m.staged(terms)
        text += (
            f", and the two multiply them in {counted(layout.slot_depth + layout.depth, 'exchange')} (BFV, 128-bit "
            f"security, degree {DEGREE}, a modulus of {sum(modulus_sizes(layout.primes[0]))} bits, "
            f"{counted(len(layout.primes), 'plaintext prime')})"
        )
    if terms.plan.garbled:
        return f"{text}. They work out the answer in a garbled circuit, and each sends the recipients a share of it."
    return f"{text}. The recipients add the two halves of the result."


def _also_revealed(terms: Terms) -> list[str]:
    return [*_sizes(terms), *_capacity(terms)]


def _capacity(terms: Terms) -> list[str]:
    if not grows(terms):
        return []
    if terms.plan.joins_tables or (terms.plan.join and not terms.plan.labels):
        keys = capacity(terms) // m.staged(terms).pairings
        return [f"The release step looks at single values, and takes up to about {keys:,} keys."]
    what = "different labels" if terms.plan.labels else "rows for its quantiles"
    seen = f" Past {LEAST_ROWS} of them, every member sees roughly how many it has." * (not terms.plan.labels)
    return [f"Each party may have up to {most_for_a_party(terms):,} {what}.{seen}"]


def _sizes(terms: Terms) -> list[str]:
    if not matches_keys(terms):
        return []
    sharding = m.sharding_of(terms)
    beyond = f"Past {sharding.hidden_keys:,} keys, those" if sharding.hidden_keys else "Those"
    sizes = (
        f"Every member sees the sizes of the messages. {beyond} show roughly how many keys each party has, and how "
        "many match before any filter."
    )
    many = (
        f"With more than {FEW_PARTIES} parties, the servers can count the keys that only some of them have in common."
    )
    return [sizes, *[many] * (len(terms.study.parties) > FEW_PARTIES)]


def _conditions(terms: Terms) -> list[str]:
    conditions = [two_servers.APART]
    if terms.plan.program:
        what = "Matching keys or labels" if terms.plan.join else "A group minimum, or an extreme over a wide range,"
        what = "A join" if terms.plan.joins_tables else what
        conditions.append(
            f"{what} rests on both servers running this code. One that altered its ciphertexts could read values from "
            "the other's replies, and with a recipient's help it could change what is revealed."
        )
    elif terms.plan.garbled:
        more = (
            "It could also open the values behind a quantile."
            if terms.plan.samples
            else "It could read no other input."
        )
        conditions.append(f"{OF_A_CIRCUIT} {more}")
    else:
        conditions.append("A server that departs from the protocol can read no input, even with a recipient's help.")
    conditions.append(two_servers.HONEST_INPUTS)
    if matches_keys(terms):
        conditions.append("No party may collude with a server: together they could see which of its keys match.")
    if m.shuffles(terms):
        harm = "read the labels of groups that are not shown" if terms.plan.labels else "undo the shuffle"
        conditions.append(f"No recipient may collude with a server: together they could {harm}.")
    if custody := terms.options.custody:
        conditions += [*two_servers.custody_conditions(custody), two_servers.ERASES_KEY]
    return conditions


def altering(terms: Terms, members: Sequence[str]) -> list[str]:
    """Returns a warning for each server that one of these members operates."""
    return [
        f"{server.operator} takes part in the study and operates {server.name}. By altering the software it could "
        "learn more than the answer, unnoticed."
        for server in terms.servers
        if server.role in m.SERVERS and server.operated_by(members)
    ]


def _warnings(terms: Terms) -> list[str]:
    study = terms.study
    members = study.members if terms.plan.program else study.recipients if terms.plan.garbled else ()
    return [*altering(terms, members), *two_servers.unknown_operators(terms)]
