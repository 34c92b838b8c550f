"""Whether a study's servers are known to have different administrators. A card's operator is only a name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

from cipherpool_core.crypto.identity import Card, Fields
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import GATEWAY, KEYSERVER
from cipherpool_core.runtime.terms import ServerRef, Terms
from cipherpool_core.text import listing


def endorsement_of(server: Card) -> Fields:
    """Returns the statement that a member signs to say that it operates this server."""
    return ("operates", server.name, server.fingerprint)


@dataclass(frozen=True)
class Operators:
    endorsed: Collection[str]
    """The servers whose operator has signed for them, with a key that this member has confirmed."""

    installs: Sequence[Collection[str]]
    """The sets of servers that were installed together."""

    def warnings(self, terms: Terms) -> list[str]:
        return [self._warning(group) for group in _coalitions(terms) if not self._divided(group)][:1]

    def _together(self, servers: Sequence[ServerRef]) -> bool:
        return any(all(server.name in install for server in servers) for install in self.installs)

    def _divided(self, servers: Sequence[ServerRef]) -> bool:
        pairs = combinations([server for server in servers if server.name in self.endorsed], 2)
        return any(not (a.operated_by([b.operator]) or self._together([a, b])) for a, b in pairs)

    def _warning(self, servers: Sequence[ServerRef]) -> str:
        names, unproven = (
            listing((x.name for x in servers), most=5),
            [x for x in servers if x.name not in self.endorsed],
        )
        if self._together(servers) or not unproven:
            return f"One administrator can read every input: {names} come from one install."
        claims = listing((f"{x.operator} operates {x.name}" for x in unproven), "or that", most=5)
        return (
            f"One administrator can read every input if it runs {names}, and nothing shows that it does not. No key "
            f"that you have confirmed has signed that {claims}. An operator signs with: cipherpool endorse"
        )


def _coalitions(terms: Terms) -> list[list[ServerRef]]:
    """Returns the sets of servers that together could read every input. An enclave guards against its own operator."""
    computing = [server for server in terms.servers if server.role in terms.protocol.servers]
    if len(computing) < 2 or having(terms, Enclave):
        return []
    with_gateway = [server for server in terms.servers if server.role in (GATEWAY, KEYSERVER)]
    return [computing, with_gateway] if len(with_gateway) > 1 else [computing]
