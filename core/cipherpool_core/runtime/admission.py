"""The rules about servers that hold under every protocol, and the servers that a study file implies."""

from collections.abc import Collection

from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.runtime.roles import GATEWAY, HOLDER
from cipherpool_core.runtime.terms import ProtocolSpec, ServerRef, Terms
from cipherpool_core.study import Study
from cipherpool_core.text import suggestion


def numbered(role: str, count: int) -> list[str]:
    return [f"{role}-{number}" for number in range(1, count + 1)]


def implied_servers(study: Study, protocol: ProtocolSpec, roles: Collection[str], count: int | None) -> list[ServerRef]:
    """Returns the servers as far as the study file alone describes them. A role that has several gets `count`."""
    servers = []
    if count is not None and all(len(wanted) == 1 for wanted in protocol.servers.values()):
        raise study.error(("protocol",), f"{study.protocol} has no aggregators to count")
    for role, wanted in protocol.server_counts.items():
        names = [role]
        if len(wanted) > 1:
            named = [name for name in study.servers if name not in (GATEWAY, *roles)]
            least = max(wanted.start, len(named))
            if not least <= (total := least if count is None else count) <= wanted[-1]:
                raise study.error(("servers",), f"the study takes from {least} to {wanted[-1]} of the role {role}")
            names = list(dict.fromkeys(named + numbered(role, total)))[:total]
        for name in names:
            declared = study.servers.get(name) or study.servers.get(role)
            servers.append(ServerRef(name, role, declared.operator if declared else None))
    for name, role in protocol.named_servers(study).items():
        servers.append(ServerRef(name, role, pin.operator if (pin := study.servers.get(name)) else None))
    return servers


def check_servers(terms: Terms, signing: bool) -> None:
    study = terms.study
    for role, wanted in terms.protocol.server_counts.items() if signing else ():
        if sum(server.role == role for server in terms.servers) not in wanted:
            raise study.error(("servers",), f"the study takes from {wanted.start} to {wanted[-1]} of the role {role}")
    known = dict.fromkeys(name for server in terms.servers for name in (server.role, server.name))
    for key in study.servers:
        if key not in known:
            raise study.error(("servers", key), f"{terms.protocol.name} uses no such server", suggestion(key, known))
    for server in terms.servers:
        if server.name.casefold() in map(str.casefold, study.members):
            raise study.error(("parties",), f"{server.name} is the name of a server")


def check_custodians(terms: Terms) -> None:
    taken = {server.name.casefold(): f"{server.name} is the name of a server" for server in terms.servers}
    if len(taken) < len(terms.servers):
        raise terms.study.error(("custody", "holders"), "a holder has the name of another server")
    for holder, custodian in terms.custodians.items():
        if problem := taken.get(custodian.casefold()):
            raise terms.study.error(("custody", "holders"), f"{holder} needs a custodian of its own, and {problem}")
        taken[custodian.casefold()] = f"{custodian} has {holder} too"


def check_noise(terms: Terms) -> None:
    """Refuses a study whose recipients draw all the noise, and so could remove it, unless an enclave does the work."""
    study, computing = terms.study, [server for server in terms.servers if server.role not in (GATEWAY, HOLDER)]
    exposed = not terms.protocol.delegates(terms) and all(server.operated_by(study.recipients) for server in computing)
    if exposed and isinstance(terms.compiled, Plan) and terms.plan.budget:
        raise study.error(
            ("servers",),
            "recipients operate every server that adds noise, and so could remove it",
            "Have an organisation that is not a recipient operate one.",
        )
