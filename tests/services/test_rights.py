"""Every route and every kind of message, from a caller who has no right to it."""

import importlib
import pkgutil

import pytest

from cipherpool import Client
from cipherpool._internal.connection import transport
from cipherpool.errors import ForbiddenError, LoginError, NotFoundError, VerificationError
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.operations import Access
from cipherpool_core.api.session import Session
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.crypto.login import Invite
from cipherpool_core.protocols.shares.analyses import messages as analysis_messages
from cipherpool_core.registry import PROTOCOLS
from cipherpool_core.runtime import extensions, fold, lifecycles
from cipherpool_core.runtime.envelope import Address
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.reports import Report
from support import open_collection, propose, study, written
from support.inside import identity

KEYED = {name: {"from": [name], "max_rows": 5, "columns": {"id": {"type": "key"}}} for name in ("north", "south")}
GUARDED = {"privacy": {"min_group": 2, "reveal": "totals"}, "custody": {"holders": ["h1", "h2"], "threshold": 2}}
FORMS = [
    *(
        {},
        {"privacy": {}},
        {"release": "reencrypt", "privacy": {"epsilon": 1}},
        {"protocol": "prio"},
        {"protocol": "prio", "open": {"window": "1 day"}},
    ),
    *(
        {"protocol": protocol, "tables": KEYED, "query": "SELECT COUNT(*) FROM north JOIN south USING (id)"} | GUARDED
        for protocol in ("shares", "prefhe")
    ),
    {"query": None, "analyses": {"fit": {"type": "glm", "family": "gaussian", "outcome": "x", "predictors": ["g"]}}},
    {"protocol": "unlynx", "records": True},
    {"protocol": "outsourced", "parties": ["north"], "recipients": ["north"]},
    {"protocol": "prefhe-sgx", "enclave": {"simulated": True}, "evaluate": "evaluator"},
    {"protocol": "prefhe-aes"},
    {"protocol": "prefhe-aes", "release": "reencrypt"},
]
RUNTIME_KINDS = [
    kind
    for package in (lifecycles, extensions)
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    for kind in vars(importlib.import_module(found.name)).values()
    if isinstance(kind, Kind)
]
SECRET = {"name": "s", "protocol": "secret", "parties": ["north"], "custody": {"holders": ["h1"], "threshold": 1}}
HOSTED = [{"host": x, "table": "t", "version": "0" * 16, "rows": 1, "places": 0, "bits": 16} for x in ("t1", "t2")]
GUARDED = [table | {"guard": {"min_values": 1, "low": 0, "high": 1}} for table in HOSTED]
AGREEMENTS = [
    SECRET,
    {
        "name": "o",
        "protocol": "select",
        "parties": ["north"],
        "hosted": GUARDED,
        "column": "x",
        "statistics": ["sum"],
        "scheme": "ot",
    },
    {"name": "c", "protocol": "catalogue", "parties": ["north"], "host": "t1"},
    {
        "name": "q",
        "protocol": "select",
        "parties": ["north", "south"],
        "hosted": HOSTED,
        "column": "x",
        "statistics": ["sum"],
    },
]


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_every_route_refuses_whoever_has_no_right_to_it(stack, members, scheme):
    north, stranger = members["north"], Client(members["stranger"].home, url=stack.urls[scheme])._session
    study_id, token = open_collection(north)
    about, envelope = m.StudyRequest(scope=study_id), north._open(study_id).messages[0].envelope
    open_to_all_enrolled = {op.LIST_IDENTITIES: m.Empty(), op.GET_STATUS: m.Empty(), op.LIST_STUDIES: m.ListRequest()}
    open_to_all_enrolled |= {op.LIST_CHANGES: m.ChangesRequest(since=0), op.LIST_PUBLICATIONS: m.PublicationsRequest()}
    closed = {
        op.REFER: (m.ReferRequest(scope=study_id, reason="x"), NotFoundError),
        op.PUBLISH: (m.Publication.signed(north._session.identity, "north", b"{}"), VerificationError),
        op.INVITE: (m.InviteRequest(name="friend"), ForbiddenError),
        op.REVOKE: (m.RevokeRequest(name="north"), ForbiddenError),
        op.REINSTATE: (m.ReinstateRequest(name="north", fingerprint=north.home.fingerprint), ForbiddenError),
        op.FEED: (m.FeedRequest(stored=[], resend=True), ForbiddenError),
        op.PROPOSE: (north._open(study_id).scope.signed, ForbiddenError),
        op.GET_STUDY: (about, NotFoundError),
        op.GET_TOKEN: (about, NotFoundError),
        op.REPLACE_TOKEN: (about, NotFoundError),
        op.ENDORSE: (m.EndorseRequest(server="keyserver", signature=bytes(64)), ForbiddenError),
        op.EXPIRE: (m.ExpiryRequest(scope=study_id, sequences=[1]), NotFoundError),
        op.GET_CHECKPOINT: (about, NotFoundError),
        op.FETCH: (m.FetchRequest(scope=study_id), NotFoundError),
        op.GET_CHUNK: (m.GetChunkRequest(scope=study_id, sequence=1, index=0), NotFoundError),
        op.POST: (m.PostRequest(postings=[m.Posting(envelope=envelope)]), NotFoundError),
        op.PUT_CHUNK: (m.PutChunkRequest(envelope=envelope, index=0, data=b"x"), NotFoundError),
        op.GET_COLLECTION: (m.Empty(), LoginError),
        op.SUBMIT: (m.SubmitRequest(reports=[Report(id=bytes(16), shares=[])]), LoginError),
    }
    assert {*closed, *open_to_all_enrolled} == {o for o in op.OPERATIONS if o.access is not Access.PUBLIC}
    for operation, (request, error) in closed.items():
        with pytest.raises(error):
            stranger.call(operation, request)
    assert study_id not in [summary.id for summary in stranger.call(op.LIST_STUDIES, m.ListRequest()).studies]
    assert study_id not in [summary.id for summary in stranger.call(op.LIST_CHANGES, m.ChangesRequest(since=0)).studies]
    for operation, request in (open_to_all_enrolled | {o: request for o, (request, _) in closed.items()}).items():
        for bearer in ("", "junk", token if operation.access is not Access.TOKEN else north._session._token):
            with pytest.raises(LoginError):
                stranger.transport.call(operation, request, bearer, 10)


@pytest.mark.lengthy
def test_every_kind_is_refused_from_and_to_every_other_role(stack, members):
    """The servers that take part only by name are played here, since they must do nothing."""
    url, gateway, tried = GatewayUrl.parse(stack.urls["grpc"]), stack.roles["auth"].facts["fingerprint"], set()
    sessions = {name: members[name]._session for name in ("north", "south", "analyst")}
    for card in stack.admin.identities():
        if card.name in stack.roles and card.name != "auth":
            sessions[card.name] = Session(transport.connect(url), url, identity(stack, card.name), card, gateway, 5)
    named = [("h1", "share-holder", "analyst"), ("h2", "share-holder", "stranger")]
    for name, role, operator in (*named, ("t1", "table-host", "x"), ("t2", "table-host", "y")):
        own, invite = Identity(), Invite.parse(stack.admin.invite(name, role=role))
        sessions[name] = Session(transport.connect(url), url, own, own.card(name, role, operator), gateway, 5)
        sessions[name].login(invite.secret)
    studies = (study(**{"parties": ["north", "south"], "recipients": ["analyst"], **form}) for form in FORMS)
    for data in (*studies, *AGREEMENTS):
        study_id = propose(members["north"], written(data))
        scope = members["north"]._open(study_id).scope
        for kind in fold.kinds(scope).values():
            readers = scope.names(*kind.readers) if kind.sealed else [""]
            for sender in sessions.keys() & scope.cards.keys():
                wrong = [name for name in (*scope.cards, "") if name not in readers]
                for reader in wrong if scope.holds(sender, *kind.senders) else readers:
                    part = scope.batches(sender)[0] if kind.opens_batch else int(fold.is_revision(kind))
                    address = Address(scope=study_id, kind=kind.name, part=part, sender=sender, to=reader)
                    with pytest.raises(ForbiddenError):
                        sessions[sender].post([(address.signed(sessions[sender].identity, b"x"), b"x")])
                tried |= set() if scope.holds(sender, *kind.senders) else {kind}
        assert members["north"].show(study_id).events == ()
    for name in sessions.keys() - stack.roles.keys() - members.keys():
        stack.admin.revoke(name)
    assert tried >= {kind for protocol in PROTOCOLS.values() for kind in protocol.kinds} | set(RUNTIME_KINDS)
    assert tried >= set(analysis_messages.KINDS)
