"""Secrets through real holders, by the command line and the SDK."""

import runpy
from datetime import timedelta
from pathlib import Path

import pytest

from cipherpool import SecretRequest, combine_shares
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.local.stack import Stack, every_server, holder_servers
from cipherpool._internal.secrets.sharing import SharedSecret
from cipherpool.errors import (
    ForbiddenError,
    InputError,
    NotFoundError,
    StateError,
    StudyError,
    StudyFailedError,
    TrustError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.crypto.shamir import Share
from cipherpool_core.runtime.sealing import wrap
from cipherpool_core.subjects.secret.messages import ANSWER, Answer
from support import ROWS, cli, expected, pool, wait_for
from support.inside import down, everything, identity, keyring, session, sql
from support.later import later_release

HOLDERS = ["h1", "h2", "h3", "h4"]
CONTENT = b"\x00the vault's code is 31337\xff\r\n"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, settings):
    servers = [*(server for server in every_server() if server.role != "aggregator"), *holder_servers(HOLDERS)]
    with Stack(tmp_path_factory.mktemp("own"), servers, settings=settings(gateway={"rate": 5000})) as running:
        running.connect()
        yield running


@pytest.fixture(scope="module")
def cast(stack):
    members = stack.enrol([*ROWS, *stack.custodians])
    return members | {holder: members[f"{holder}-custodian"] for holder in HOLDERS}


def approve(cast, request, *holders):
    for holder in holders:
        cast[holder].secrets.approve(request.id)


def recovered(cast, name, *holders):
    approve(cast, cast["north"].secrets.request(name, "a test"), *holders)
    return cast["north"].secrets.recover(name)


def test_the_commands_from_a_split_to_cold_storage(cast, stack, tmp_path):
    def as_(name, *arguments, **options):
        return cli("--home", cast[name].home.path, "secret", *arguments, **options)

    (tmp_path / "in").write_bytes(CONTENT)
    as_("north", "split", "vault", tmp_path / "in", "-k", 2, "--asker=south", *(f"--holder={x}" for x in HOLDERS[:3]))
    request = as_("south", "request", "vault", "--reason", "audit \x1b[2J").strip()
    as_("h1", "approve", request[:12])
    cast["h2"].secrets.deny(request, "not now")
    assert "h2-custodian says no: not now" in as_("south", "recover", "vault", "-o", tmp_path / "out", status=2)
    assert "waiting (1/2)" in (listed := as_("h3", "list"))
    assert "\x1b" not in listed
    cast["h3"].secrets.approve(request)
    as_("south", "recover", "vault", "-o", tmp_path / "out")
    assert ((tmp_path / "out").read_bytes(), (tmp_path / "out").stat().st_mode & 0o077) == (CONTENT, 0)
    (tmp_path / "1").write_text(as_("h1", "export", "vault", "--locked", tmp_path / "locked"), encoding="utf-16")
    (tmp_path / "2").write_text((exported := cast["h2"].secrets.export("vault")).text)
    assert exported.text not in repr(exported)
    cli("secret", "combine", tmp_path / "locked", "-o", tmp_path / "cold", *(f"--share={tmp_path / x}" for x in "12"))
    assert (tmp_path / "cold").read_bytes() == CONTENT
    assert not any(CONTENT[1:20] in everything(stack, name) for name in stack.roles)
    with pytest.raises(NotFoundError):
        cast["west"].secrets.request("vault", "curious")


def test_recovery_needs_only_k_holders_and_names_one_that_lies(cast, stack):
    secrets = cast["north"].secrets
    secret = secrets.split("lies", CONTENT, HOLDERS, 2)
    with down(stack, "h1"):
        approve(cast, request := secrets.request("lies", "a test"), "h1", "h2")
        log = cast["north"]._open(secret.id)
        (part,) = (m.envelope.part for m in log.messages if m.envelope.id.hex() == request.id)
        false = ANSWER(Answer(share=Share(index=1, value=bytes(32))), "north", part)
        session(stack, "h1").post(wrap(log.scope, identity(stack, "h1"), log.progress, false))
        with pytest.raises(VerificationError, match="h1 returned a wrong share"):
            secrets.recover("lies")
        approve(cast, request, "h4")
        found = secrets.recover("lies")
        assert (found.content, sorted(found.holders), found.wrong) == (CONTENT, ["h2", "h4"], ("h1",))
        with pytest.raises(UnavailableError, match="no word from h1"):
            secrets.split("short", CONTENT, HOLDERS, 2, wait=1)
    assert "short" not in [secret.name for secret in secrets.list()]


@pytest.mark.parametrize("cut", ["commit", "drop"])
def test_a_refresh_moves_a_secret_and_loses_nothing_if_it_is_cut_short(cast, stack, monkeypatch, cut):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    secrets = cast["north"].secrets
    old = secrets.split(cut, CONTENT, HOLDERS[:3], 2)
    request = secrets.refresh(cut, holders=HOLDERS[1:], threshold=3)
    assert isinstance(request, SecretRequest)
    assert "h4 (custodian h4-custodian)" in " ".join(str(cast["h1"].secrets.review(request.id)[1]).split())
    approve(cast, request, "h1")
    assert secrets.refresh(cut).id == request.id
    approve(cast, request, "h3")
    with pytest.raises(StateError, match="Nothing from h1: you left it out"):
        secrets.refresh(cut, without=["h1"])
    with monkeypatch.context() as patch:
        patch.setattr(*((SharedSecret, "commit") if cut == "commit" else (StudyLog, "cancel")), interrupt)
        with pytest.raises(KeyboardInterrupt):
            secrets.refresh(cut)
    assert recovered(cast, cut, *(HOLDERS[:2] if cut == "commit" else HOLDERS[1:])).content == CONTENT
    new = secrets.refresh(cut)
    assert (new.threshold, list(new.custodians)) == (3, HOLDERS[1:])
    assert [secret for secret in secrets.list() if secret.name == cut] == [new]
    wait_for(lambda: not any(keyring(stack, holder).key(old.id) for holder in HOLDERS))
    assert recovered(cast, cut, *HOLDERS[1:]).content == CONTENT


def test_mistakes_are_refused_clearly(cast, stack):
    secrets = cast["north"].secrets
    secrets.split("kept", b"", HOLDERS[:2], 2, askers=["south"])
    request = cast["south"].secrets.request("north/kept", "mine", valid_for=timedelta(minutes=5))
    cast["h2"].secrets.deny(request.id)
    for call, error, words in (
        (lambda: secrets.split("kept", b"x", HOLDERS, 2), StateError, "already"),
        (lambda: secrets.split("x", b"x", ["h1", "h9"], 2), NotFoundError, "no share-holder called h9"),
        (lambda: secrets.split("x", b"x", HOLDERS, 5), InputError, "more than the number"),
        (lambda: secrets.split("x", bytes(64_000_001), HOLDERS, 2), InputError, "at most 64"),
        (lambda: secrets.approve(request.id), ForbiddenError, "not a custodian"),
        (lambda: secrets.recover("kept"), NotFoundError, "no such request"),
        (lambda: cast["h2"].secrets.approve(request.id), StateError, "decided"),
        (lambda: cast["south"].secrets.recover("kept"), StateError, "denied"),
        (lambda: secrets.drop(""), InputError, "not a name"),
        (lambda: cast["south"].secrets.drop("kept"), NotFoundError, "own no secret"),
        (lambda: cast["south"].result("secret kept"), InputError, "is a secret"),
    ):
        with pytest.raises(error, match=words):
            call()
    cast["h1"].home.trust("south", cast["west"].home.fingerprint, replace=True)
    with pytest.raises(TrustError, match="has changed"):
        cast["h1"].secrets.approve(request.id)
    cast["h1"].home.trust("south", cast["south"].home.fingerprint, replace=True)


def test_the_transaction_example(cast):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/transaction/run.py")
    assert "7731-0482-9156" in example["transact"](cast["north"], {holder: cast[holder] for holder in HOLDERS})


def test_a_study_waits_for_its_custodians(cast, files):
    custody = {"holders": HOLDERS[:3], "threshold": 2}
    study_id, refused = (pool(cast, files, custody=custody) for _ in range(2))
    assert cast["h3"].approve_release(study_id).cleared == ("h3-custodian",)
    with pytest.raises(StateError, match="1 more custodian, among h1-custodian and h2-custodian"):
        cast["north"].result(study_id)
    with pytest.raises(StateError, match="contributors are"):
        cast["h1"].approve_release(study_id, contributors=["north"])
    cli("--home", cast["h1"].home.path, "study", "release", study_id)
    assert cast["north"].result(study_id).rows == expected(ROWS)
    for holder in HOLDERS[:2]:
        cast[holder].deny_release(refused, "too few rows")
    with pytest.raises(StudyFailedError, match="h2-custodian says: too few rows"):
        cast["north"].result(refused)


def test_a_holder_answers_to_no_other_key_under_its_custodians_name(cast, stack, tmp_path):
    stack.admin.revoke("h4-custodian")
    stack._login(tmp_path, stack.admin.invite("h4-custodian"), "grpc")
    with pytest.raises(StateError, match="not the one that h4 answers to"):
        cast["north"].secrets.split("stolen", CONTENT, HOLDERS, 1)


def test_a_custodian_approves_no_refresh_to_terms_that_its_release_would_refuse(cast):
    cast["north"].secrets.split("ruled", b"content", HOLDERS[:2], 2)
    request = cast["north"].secrets.refresh("ruled")
    with later_release(servers=False), pytest.raises(StudyError, match="too short"):
        approve(cast, request, HOLDERS[0])


def test_the_owners_recovery_file_opens_with_exported_shares_and_follows_a_refresh(stack, cast):
    def opened(secret):
        shares = [cast[holder].secrets.export("rescued").text for holder in HOLDERS[:2]]
        return combine_shares(secret.recovery_file.read_bytes(), shares)

    secrets = cast["north"].secrets
    first = secrets.split("rescued", CONTENT, HOLDERS[:2], 2)
    assert (opened(first), CONTENT in first.recovery_file.read_bytes()) == (CONTENT, False)
    approve(cast, secrets.refresh("rescued"), *HOLDERS[:2])
    second = secrets.refresh("rescued")
    assert (opened(second), first.recovery_file.exists()) == (CONTENT, False)
    sql(stack, "auth", "DELETE FROM chunks WHERE scope = :id AND kind = 'ciphertext'", id=second.id)
    assert recovered(cast, "rescued", *HOLDERS[:2]).content == CONTENT
    secrets.drop("rescued")
    assert not second.recovery_file.exists()
