"""Joining, people, custody, tables and health in the console, and whom it answers."""

import re
import textwrap
from dataclasses import replace

import httpx
from playwright.sync_api import expect

from cipherpool import Home, TableHost
from cipherpool_core.crypto.login import Invite
from cipherpool_core.release import RELEASE
from support import study, write_csv
from support.browser import MARKUP
from support.inside import down

GUARDS = True
"""These tests need a share holder and a table host."""


def test_empty_and_failing_pages(consoles):
    console = consoles["south"]
    for path, text in {
        "": "No study names you",
        "datasets": "No owner has published",
        "agent": "No agent has run",
        "custody": "Nobody has asked",
        "tables": "not on the allow-list",
        "draft": "Start with a sample",
        "health": "keyserver",
        f"studies/{'0' * 64}": "No study",
        "results/gone": "no longer has",
        "nowhere": "no such page",
    }.items():
        console.open(path)
        console.sees(text)
        console.look(f"empty-{path[:7] or 'list'}")
    assert console.open("people").get_by_role("button", name="Make an invite").count() == 0


def test_a_custodian_approves_a_recovery(consoles, members, tmp_path):
    north, custodian = consoles["north"], consoles["h1-custodian"]
    (file := tmp_path / "key").write_bytes(b"open sesame")
    north.open("custody").get_by_label("Its name").fill("vault")
    north.drop("Drop the file here", file)
    north.take("Split the secret", "Deal out the shares")
    north.sees("Back up the recovery file")
    for button, words in (("Deny", "denied"), ("Approve", "Your secret")):
        north.open("custody").get_by_label("Reason").fill(MARKUP)
        north.take("Ask to recover it", "Send the request")
        north.sees("Approvals: 0 of 1")
        custodian.open("custody")
        custodian.look("custody")
        custodian.open()
        custodian.press("north asks to recover a secret of which you are a custodian.", "link")
        custodian.sees(f"The reason given: {MARKUP}")
        custodian.look("request")
        custodian.page.get_by_label("Reason").press("Enter")
        custodian.page.reload()
        assert members["north"].secrets.requests()[0].status == "waiting"
        custodian.take(button, f"{button} the request")
        north.sees(words)
    assert north.saved("Recover and save", "button") == b"open sesame"


def test_stored_and_hosted_tables(stack, consoles, members, tmp_path):
    console, north, host = consoles["north"], members["north"], TableHost(stack.tables_of("bank"))
    host.put("accounts", [{MARKUP: x} for x in (5, 7, 11)], [MARKUP])
    host.allow("north", north.home.fingerprint, 1, bfv=True)
    page = console.open("tables")
    console.drop("Drop the table's file", write_csv(tmp_path / "t.csv", [(4,), (7,)], ("x",)))
    page.get_by_label("Table", exact=True).fill(MARKUP)
    console.take("Encrypt and store", "Store the table")
    console.sees("Stored 2 rows.")
    assert north.tables.query(f'SELECT SUM(x) FROM "{MARKUP}"').rows == ((11,),)
    console.press("accounts: 3 rows", None)
    page.get_by_label("The rows").fill("1\n3")
    page.get_by_label("Scheme").select_option("bfv")
    console.look("tables")
    console.take("Spend one query", "Ask the host")
    expect(page.locator("#answer tbody td")).to_have_text(["2", "16", "8", "18"])
    console.look("result-figures")
    console.open("tables")
    console.press("Ask")
    expect(page.locator("#answer tbody td")).to_have_text(["2"])
    console.open("tables")
    console.take(f"Delete {MARKUP}", "Delete the table")
    console.sees("You have stored no table")


def test_from_an_invitation_to_a_confirmed_identity_and_back_from_its_loss(
    stack, consoles, members, console_in, tmp_path
):
    admin, newcomer = consoles["admin"], console_in(home := Home(tmp_path / "newcomer"))
    admin.open("people").get_by_label("Name", exact=True).fill("joiner")
    admin.press("Make an invite")
    invitation = admin.page.get_by_label("The invitation").input_value()
    assert all(
        words in invitation for words in (stack.urls["grpc"], "cipherpool console", "cipherpool join", "works once")
    )
    admin.look("people")

    newcomer.sees("Use your invite")
    page = newcomer.open("health")
    newcomer.look("welcome")
    mailed = "\n".join(line for paragraph in invitation.splitlines() for line in textwrap.wrap(paragraph, 72) or [""])
    page.get_by_label("The invitation").fill(f"{mailed}\n\nregards")
    for label in ("A passphrase, if you want one", "The same again"):
        page.get_by_label(label).fill("the key's own")
    newcomer.take("Join", "Join the gateway")
    newcomer.sees("You have joined as joiner")
    newcomer.look("joined")
    for digest, words in (
        (home.fingerprint, "not a roster's digest"),
        (members["north"].roster().digest, "confirmed every key"),
    ):
        page.get_by_label("The digest, as all").fill(digest)
        newcomer.take("Confirm all the keys", "Confirm these keys")
        newcomer.sees(words, "#roster")
    assert (home.is_locked, home.trusted()["north"]) == (True, members["north"].home.fingerprint)
    for label, text in (
        ("A passphrase for", "the backup's ø%41+"),
        ("That passphrase again", "the backup's ø%41+"),
        ("Your key's own", "the key's own"),
    ):
        page.get_by_label(label).fill(text)
    (backup := tmp_path / "backup").write_bytes(newcomer.saved("Save a backup", "button"))
    newcomer.press("Go to your studies", "link")
    newcomer.sees("No study, request or result awaits you.")

    restored = console_in(Home(tmp_path / "laptop"))
    restored.drop("Drop the backup", backup)
    restored.page.get_by_label("The backup's passphrase").fill("the backup's ø%41+")
    with restored.page.expect_request(re.compile("/restore")) as call:
        restored.press("Restore")
    assert "passphrase" not in call.value.url
    restored.sees("You are joiner", "header")

    admin.press("Enrol a member again", None)
    admin.page.get_by_label("The member", exact=True).fill("joiner")
    admin.take("Invite it again", "Revoke and invite")
    expect(admin.page.get_by_label("The invitation")).not_to_have_value(invitation)
    code = admin.page.get_by_label("The invitation").input_value().split()[-1]
    again = console_in(Home(tmp_path / "again"))
    again.page.get_by_label("The invitation").fill(replace(Invite.parse(code), entrance=None).code)
    again.take("Join", "Join the gateway")
    again.sees("does not say where its gateway is")
    again.press("If you were given the gateway's address", None)
    again.page.get_by_label("Its address").fill(stack.urls["http"])
    again.take("Join", "Join the gateway")
    again.sees("You have joined as joiner")
    admin.take("Revoke joiner", "Revoke the key")
    admin.sees("Revoked joiner")
    assert "joiner" not in [card.name for card in stack.admin.identities()]


def test_only_its_own_pages_are_answered(stack, consoles):
    console = consoles["south"]
    origin = console.root.rsplit("/", 2)[0]
    with httpx.Client(trust_env=False, follow_redirects=True) as http:
        assert [http.get(url).status_code for url in (console.used, console.root, origin)] == [403] * 3
        page = http.get(console.link())
        assert (page.status_code, str(page.url)) == (200, console.root)
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        for foreign in ({"host": "pool.example"}, {"sec-fetch-site": "same-site"}, {"sec-fetch-site": "cross-site"}):
            assert http.get(console.root, headers=foreign).status_code == 403
        origins = ({}, {"origin": "http://127.0.0.1:1"}, {"origin": origin})
        assert [http.post(f"{console.root}draft/explain", json={}, headers=x).status_code for x in origins] == [
            403,
            403,
            400,
        ]
        front = http.get(stack.urls["http"]).text
    assert stack.roles["auth"].facts["fingerprint"] in front
    assert "north" not in front


def test_a_study_says_which_key_it_waits_for_until_that_is_reinstated(consoles, members):
    north, admin, fingerprint = consoles["north"], consoles["admin"], members["south"].home.fingerprint
    study_id = members["north"].propose(study(parties=["north", "south"]))
    page = north.open(f"studies/{study_id}")
    north.sees(f"release {RELEASE}")
    members["admin"].revoke("south")
    north.sees("south's key has been revoked since 20")
    north.sees(f"cipherpool reinstate south {fingerprint}")
    north.look("held-up")
    people = admin.open("people")
    admin.press("Reinstate a key", None)
    people.get_by_label("Revoked name").fill("south")
    people.get_by_label("Its fingerprint").fill(fingerprint)
    admin.take("Reinstate", "Reinstate the key")
    expect(page.locator("main")).not_to_contain_text("revoked")


def test_health_and_a_waiting_study_show_what_is_down(stack, consoles, members):
    console, other = consoles["north"], consoles["south"]
    console.open("health")
    other.open(f"studies/{members['north'].propose(study(parties=['north', 'south']))}")

    def states():
        return {row[0]: row[3] for row in console.table("#health")}

    assert set(states().values()) == {"up"}
    with down(stack, "evaluator"):
        other.sees("evaluator has been silent since")
        console.sees("evaluator is silent.")
        assert (states()["evaluator"], states()["keyserver"]) == ("silent", "up")
    with down(stack, "auth"):
        console.sees("their state is not known")
        assert states() == {"auth": "down"}
        console.look("outage")
        other.sees("This page is out of date")
        other.open()
        other.sees("does not answer")
    console.sees(re.compile(r"gateway and database\s+up"))
    console.process.terminate()
    console.sees("This page is out of date")
    expect(console.page.locator("#health")).to_be_hidden()
