"""Joining, the roster's digest, a lost key, and what a member is shown before it signs."""

from dataclasses import replace

import pytest

from cipherpool import Budgets, Client, Home, back_up, restore
from cipherpool._internal.studies.restoring import catch_up
from cipherpool.errors import DataError, InputError, LimitError, LoginError, TrustError
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.crypto.login import Invite
from support import ROWS, expected, study, write_csv

PASSPHRASE = "a passphrase that is long"


@pytest.fixture
def join(stack, new_name, tmp_path):
    clients = []

    def joined(name=None, **options):
        clients.append(Client.join(stack.admin.invite(name or new_name(), **options), tmp_path / str(len(clients))))
        return clients[-1]

    yield joined
    for client in clients:
        client.disconnect()


def agree(*clients, **options):
    (digest,) = {client.roster().digest for client in clients}
    return [client.confirm_roster(digest, **options) for client in clients]


def test_an_invite_carries_the_address_and_an_old_one_still_logs_in(stack, join, new_name, tmp_path):
    assert join(url=stack.urls["http"]).home.profile().url == stack.urls["http"]
    old = replace(Invite.parse(stack.admin.invite(name := new_name())), entrance=None).code
    assert old.startswith("cpinvite1-")
    with pytest.raises(InputError, match="does not say where its gateway is"):
        Client.join(old, home := Home(tmp_path / "old"))
    home.create_identity()
    assert Client.login(stack.urls["grpc"], old, home).name == name
    assert stack.admin.invite(new_name(), role="evaluator").startswith("cpinvite1-")
    with pytest.raises(InputError, match="plain text"):
        stack.admin.invite(new_name(), url="http://pool.example.org")


def test_one_digest_confirms_everyone(join, files):
    ann, bob = join(), join()
    study_id = ann.propose(study(parties=[ann.name, bob.name]))
    with pytest.raises(TrustError):
        bob.approve(study_id)
    assert [found.standing["keyserver"] for found in agree(ann, bob)] == ["new", "new"]
    for client in (ann, bob):
        client.approve(study_id)
    assert set(bob.roster().standing.values()) == {"confirmed"}


@pytest.mark.parametrize("victim", ["the other", "keyserver", "itself", "auth"])
def test_a_gateway_that_swaps_a_key_is_caught(join, monkeypatch, victim):
    ann, bob = join(), join()
    name, digest = {"the other": ann.name, "itself": bob.name}.get(victim, victim), ann.roster().digest
    lie = [Identity().card(x.name, x.role, x.operator) if x.name == name else x for x in bob.identities()]
    monkeypatch.setattr(bob._connection, "identities", lambda: lie)
    with pytest.raises(TrustError, match="true key" if victim in ("itself", "auth") else "another roster"):
        bob.confirm_roster(digest)
    assert bob.home.trusted() == {}


def test_a_gateway_that_lists_an_impostor_beside_a_member_is_caught(join, monkeypatch):
    ann = join()
    lie = [Identity().card(ann.name.upper()), *ann.identities()]
    monkeypatch.setattr(ann._connection, "identities", lambda: lie)
    with pytest.raises(TrustError, match="one name twice"):
        ann.roster()


def test_a_member_that_lost_its_key_is_enrolled_again_and_the_others_must_confirm_it(join):
    ann, lost = join(), join()
    agree(ann, lost)
    new = join(lost.name, replace=True)
    with pytest.raises(LoginError, match="revoked"):
        lost.studies()
    assert [(x.kind, x.id) for x in ann.awaiting()] == [("key", new.name)]
    study_id = new.propose(study(parties=[ann.name, new.name]))
    with pytest.raises(TrustError, match="has changed"):
        ann.approve(study_id)
    with pytest.raises(TrustError, match=f"--replace {new.name}"):
        agree(ann, new)
    agree(ann, new, replace=[new.name])
    ann.approve(study_id)
    assert ann.awaiting() == []


def test_a_restored_folder_reads_its_results_and_does_not_spend_its_budget_again(join, files, tmp_path):
    ann = join()
    agree(ann)

    def ask(client, dataset="patients", **changes):
        client.approve(study_id := client.propose(study(parties=[ann.name], **changes)))
        client.contribute(study_id, files["north"], dataset=dataset)
        return study_id

    Budgets(ann.home).set("patients", 2.5)
    ann.result(exact := ask(ann, False))
    ann.delete_result(exact)
    ask(ann, privacy={"epsilon": 1})
    back_up(ann.home, tmp_path / "file", PASSPHRASE)
    ask(ann, privacy={"epsilon": 1})
    restore(home := Home(tmp_path / "laptop"), tmp_path / "file", PASSPHRASE)
    with Client(home) as again:
        assert again.result(exact).rows == expected({"north": ROWS["north"]})
        with pytest.raises(LimitError, match=r"has 0\.5 of 2\.5 left"):
            ask(again, privacy={"epsilon": 1})


def test_a_budget_that_was_set_after_the_backup_is_not_wound_back_either(join, files, tmp_path):
    ann = join()
    agree(ann)
    back_up(ann.home, tmp_path / "first", PASSPHRASE)
    Budgets(ann.home).set("t", 1)
    terms = study(parties=[ann.name], privacy={"epsilon": 1})
    ann.approve(study_id := ann.propose(terms))
    ann.contribute(study_id, files["north"])
    restore(between := Home(tmp_path / "between"), tmp_path / "first", PASSPHRASE)
    back_up(between, tmp_path / "second", PASSPHRASE)
    restore(home := Home(tmp_path / "laptop"), tmp_path / "second", PASSPHRASE)
    with Client(home) as again:
        assert catch_up(again._connection) == 1
        assert Budgets(home).set("t", 1).left == 0


def test_nobody_signs_a_study_that_its_rows_break(members, files, tmp_path):
    north = members["north"]
    study_id = north.propose(study())
    with pytest.raises(DataError, match="2000000"):
        north.approve(study_id, data=write_csv(tmp_path / "wide.csv", [("a", 2_000_000)]))
    assert north.show(study_id).approved == ()
    assert north.approve(study_id, data=files["north"]).approved == ("north",)


def test_a_repeat_says_what_differs(members):
    north, heading = members["north"], "What differs from the study that it repeats"
    first = north.propose(study(query="SELECT COUNT(*)\nFROM t\nWHERE x > 0"))
    assert heading not in north.explain(first).sections
    assert members["south"].explain(north.repeat(first)).sections[heading][0].startswith("Nothing")
    changes = {"tables.t.columns.x.max": 9, "privacy.reveal": "answer", "query": "SELECT COUNT(*)\nFROM t\nWHERE x > 1"}
    second = members["west"].repeat(first, changes | {"recipients": ["west", "analyst"]})
    assert set(north.explain(second).sections[heading]) == {
        "tables.t.columns.x.max was 1000000, and is now 9",
        "privacy.reveal was totals, and is now answer",
        "query differs in these lines:\nwas: WHERE x > 0\nnow: WHERE x > 1",
        "recipients was [north, south, west], and is now [west, analyst]",
        "proposer was north, and is now west",
        f"fingerprints.analyst is new: {members['analyst'].home.fingerprint}",
    }
    assert "You cannot open the study" in members["analyst"].explain(second).sections[heading][0]
