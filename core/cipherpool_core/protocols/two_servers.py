"""The admission rules and the disclosures that hold for every protocol of a key server and an evaluator."""

from collections.abc import Sequence

from cipherpool_core.runtime.roles import HOLDER, KEYSERVER
from cipherpool_core.runtime.terms import ServerRef, Terms
from cipherpool_core.study import Study
from cipherpool_core.study.custody import Custody
from cipherpool_core.text import listing

MAX_STEP_BYTES = 2_000_000_000
"""The most that the evaluator reads in one step."""
APART = (
    "The operator of the key server must not collude with that of the evaluator or the gateway: "
    "together they could decrypt every party's input."
)
HONEST_INPUTS = "The answer is right if the servers follow the protocol and no party lies about its rows."
ERASES_KEY = "The key server is trusted to erase the key once it has split it, and after the release."
THIRD_PARTY = "Have an organisation that is not in the study operate it."


def sides(servers: Sequence[ServerRef]) -> tuple[ServerRef, list[ServerRef]]:
    """Returns the key server and the other side, which includes the gateway as it orders what the evaluator adds."""
    (keyserver,) = (server for server in servers if server.role == KEYSERVER)
    return keyserver, [server for server in servers if server.role not in (KEYSERVER, HOLDER)]


def check_apart(study: Study, servers: Sequence[ServerRef]) -> None:
    keyserver, others = sides(servers)
    for server in others:
        if server.operated_by([keyserver.operator]):
            raise study.error(
                ("servers",),
                f"{server.operator} operates both {keyserver.name} and {server.name}, and could decrypt every input",
                "Have another organisation operate the key server.",
            )


def check_threshold(study: Study, custody: Custody | None) -> None:
    if custody and (custody.threshold < 2 or 2 * custody.threshold <= len(custody.holders)):
        raise study.error(
            ("custody", "threshold"),
            "must be at least 2, and above half of the holders",
            "Otherwise two groups of custodians could each approve a different set of contributions.",
        )


def custody_conditions(custody: Custody | None) -> list[str]:
    if not custody:
        return []
    return [
        f"The secret key rests only as shares with {listing(custody.holders)}. Nothing is released until "
        f"{custody.threshold} of their custodians approve the set of contributions.",
        f"No {custody.threshold} share holders may collude with the evaluator's operator: together they could "
        "decrypt every input.",
    ]


def unknown_operators(terms: Terms) -> list[str]:
    unknown = any(server.operator is None for server in terms.servers)
    return ["The file does not say who operates every server. Approval shows the operators."] * unknown
