"""Whether approval tells one administrator from two."""

import pytest

from cipherpool import Home
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool.errors import ForbiddenError, TrustError, VerificationError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from support import ROWS, cli, study
from support.inside import sql

ONE = "One administrator can read every input"


def warning(member, **changes):
    """The warning about operators, which is the same before a study is proposed and after."""
    shown = (member.preview(study(**changes)), member.explain(member.propose(study(**changes))))
    (text,) = {"".join(x for x in each.sections.get("Warnings", ()) if ONE in x) for each in shown}
    return text


def endorse(stack, members, server):
    members[f"{server}-operator"].endorse(server, stack.roles[server].facts["fingerprint"])


def test_servers_of_one_install_have_one_administrator_even_if_they_are_endorsed(stack, members):
    servers = ["auth", "keyserver", "evaluator"]
    operators = stack.enrol([f"{server}-operator" for server in servers])
    for server in servers:
        endorse(stack, operators, server)
        members["north"].home.trust(f"{server}-operator", operators[f"{server}-operator"].home.fingerprint)
    assert "keyserver and evaluator come from one install" in warning(members["north"])
    assert "come from one install" in warning(members["north"], protocol="prio")


def test_only_endorsements_by_confirmed_keys_tell_the_operators_apart(tmp_path, settings):
    with Stack(tmp_path, every_server(), settings=settings(gateway={"installed_with": ""})) as stack:
        stack.connect()
        members = stack.enrol([*ROWS, *(f"{name}-operator" for name in stack.roles)])
        north, notary = members["north"], members["keyserver-operator"]
        assert "has signed that keyserver-operator operates keyserver" in warning(north)
        fingerprint = stack.roles["keyserver"].facts["fingerprint"]
        with pytest.raises(ForbiddenError, match="Only the member keyserver-operator"):
            members["evaluator-operator"].endorse("keyserver", fingerprint)
        with pytest.raises(TrustError, match="not your server"):
            notary.endorse("keyserver", stack.roles["evaluator"].facts["fingerprint"])
        with pytest.raises(VerificationError):
            notary._session.call(op.ENDORSE, m.EndorseRequest(server="keyserver", signature=bytes(64)))

        cli("--home", notary.home.path, "endorse", "keyserver", fingerprint)
        for server in ("evaluator", "aggregator-1"):
            endorse(stack, members, server)
        assert "auth-operator operates auth" in warning(north)
        assert "aggregator-2" in warning(north, protocol="prio")
        for server in ("auth", "aggregator-2"):
            endorse(stack, members, server)
        assert warning(north) == warning(north, protocol="prio") == ""

        members["south"].home.trust("keyserver-operator", Home(tmp_path / "real").create_identity(), replace=True)
        assert ONE in warning(members["south"])
        sql(stack, "auth", "UPDATE ties SET endorsement = :forged", forged=notary._session.identity.sign("operates"))
        assert ONE in warning(north)
