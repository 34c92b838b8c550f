"""The console, in real Chromium. With SCREENSHOTS=FOLDER, each page is saved there, wide and narrow."""

import io
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import httpx
import openpyxl
import pytest
from playwright.sync_api import expect, sync_playwright

from cipherpool import TableHost, load_study
from cipherpool._internal.local.stack import Stack, every_server, holder_servers, host_servers
from cipherpool_core.release import RELEASE
from support import COMMAND, ROWS, study, write_csv
from support.inside import down
from support.manual import ROOT

MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=40_000)


class Console:
    def __init__(self, running, browser, member):
        command = [COMMAND, "--home", member.home.path, "console", "--no-browser"]
        self.process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        running.callback(self.process.terminate)
        self.used, self.faults = self.link(), []
        self.page = page = running.enter_context(
            browser.new_context(viewport={"width": 1200, "height": 800})
        ).new_page()
        page.set_default_timeout(40_000)
        page.on("pageerror", self.faults.append)
        page.on("console", lambda note: "Failed to load" in note.text or self.faults.append(note.text))
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else self.faults.append(box.message))
        page.on("request", lambda call: self.used.split("/")[2] in call.url or self.faults.append(call.url))
        page.goto(self.used)
        self.root = page.url

    def link(self):
        return self.process.stdout.readline().strip()

    def open(self, path=""):
        self.page.goto(self.root + path)
        return self.page

    def press(self, name, role="button"):
        """By keyboard alone."""
        target = self.page.get_by_role(role, name=name, exact=True).first
        expect(target).to_be_visible()
        for _ in range(150):
            if target.evaluate("element => element === document.activeElement"):
                return self.page.keyboard.press("Enter")
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {name}")

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text, use_inner_text=True)

    def saved(self, name, role="link"):
        with self.page.expect_download() as download:
            self.press(name, role)
        return Path(download.value.path()).read_bytes()

    def look(self, name):
        for width in (380, 1200):
            self.page.set_viewport_size({"width": width, "height": 800})
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True, caret="initial")
            assert self.page.evaluate("() => document.documentElement.scrollWidth") <= width, name
        assert self.page.locator("main img:not(.drawn), main script").count() == 0
        assert self.faults == []


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    servers = [*(x for x in every_server() if x.role != "aggregator"), *holder_servers(["h1"]), *host_servers(["bank"])]
    with Stack(tmp_path_factory.mktemp("console"), servers) as running:
        running.connect()
        yield running


@pytest.fixture(scope="module")
def members(stack):
    return stack.enrol(["north", "south", "h1-custodian"]) | {"admin": stack.admin}


@pytest.fixture(scope="module")
def consoles(members):
    with sync_playwright() as driver, ExitStack() as running:
        browser = running.enter_context(driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET))
        yield {name: Console(running, browser, member) for name, member in members.items()}


def test_empty_and_failing_pages(consoles):
    console = consoles["south"]
    for path, text in {
        "": "No study names you",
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


def test_two_parties_from_proposal_to_chart(consoles, members, tmp_path):
    north, south = consoles["north"], consoles["south"]
    rows = {"north": [(MARKUP, 10), ("b", 20)] * 5, "south": [(MARKUP, 16), ("b", -3), ("b", 1)]}
    rows["south"] += [(MARKUP, 0), (MARKUP, 0), ("b", 0)]  # Each group needs three rows besides a recipient's own.
    files = {name: write_csv(tmp_path / f"{name}.csv", own, ("ward", "days")) for name, own in rows.items()}
    page = north.open()
    north.press("New study", "link")
    page.locator("[type=file]").set_input_files(files["north"])
    page.get_by_label("Name", exact=True).fill(name := f"</title><script>alert(2)</script>{MARKUP}")
    page.get_by_label("Least").last.fill("-10")
    for box in page.get_by_role("checkbox", name="south").all():
        box.check()
    page.get_by_label("SQL").fill("SELECT SUM(nope) FROM records")
    expect(page.locator("#preview .bad")).to_contain_text("nope")
    query = f'SELECT ward, SUM(days) AS "{MARKUP}", COUNT(*) AS n FROM records WHERE days > -9 GROUP BY ward'
    page.get_by_label("SQL").fill(query)
    expect(page.locator("#preview")).to_contain_text("exactly the other party's own totals")
    north.look("draft")
    assert b"min: '-10'" in north.saved("Save as a file", "button")
    north.press("Propose")
    north.press("Approve")
    north.sees("1 of 2 parties have approved")

    (members["south"].home.path / "trust/north.json").unlink()
    south.open()
    south.look("list")
    south.press(name, "link")
    south.sees(query)
    south.press("Approve")
    south.sees("You have not confirmed")
    south.page.get_by_text("Confirm north").click()
    for who, words in (("south", "Someone may be posing"), ("north", "Confirmed north")):
        south.look("study-proposed")
        south.page.get_by_label("The fingerprint of north").fill(members[who].home.fingerprint)
        south.page.keyboard.press("Enter")
        south.sees(words)
    south.press("Approve")

    north.sees("2 of 2 parties have approved")  # With no reload.
    page.locator("[type=file]").set_input_files(write_csv(tmp_path / "bad.csv", [("b", "<b>")], ("ward", "days")))
    expect(page.locator("#contribute .bad")).to_contain_text(re.compile(r"^bad\.csv.*<b>", re.DOTALL))
    north.look("study-bad-file")
    for who, console in (("north", north), ("south", south)):
        expect(console.page.locator(".drop")).to_be_visible()
        dropped = console.page.evaluate_handle(
            "text => { const data = new DataTransfer(); data.items.add(new File([text], 'mine.csv')); return data }",
            files[who].read_text(),
        )
        console.page.dispatch_event(".drop", "drop", {"dataTransfer": dropped})
        console.sees(f"No problems. {len(rows[who])} rows")
        console.press("Encrypt and contribute")
        console.sees("Encrypted and sent")
    north.press("See the result", "link")
    expect(page.locator("#answer tbody td")).to_have_text([MARKUP, "66", "8", "b", "98", "8"])
    assert page.title() == f"{name} · Cipherpool"
    assert [bar.get_attribute("width") for bar in page.locator("figure rect").all()[:2]] == ["67.35%", "100.0%"]
    north.look("result")
    assert north.saved("CSV").decode() == f"ward,{MARKUP},n\n{MARKUP},66,8\nb,98,8\n"
    north.press("What the servers saw", "link")
    expect(page.locator("#seen-auth")).to_contain_text("Sealed: it cannot open this")
    expect(page.locator("#seen-evaluator")).to_contain_text("under a one-time pad")
    expect(page.locator("#seen-keyserver")).not_to_contain_text("under a one-time pad")
    north.look("servers")
    north.press("Overview", "link")
    assert north.saved("Verify and download").startswith(b'{"audit":1')

    north.press("Repeat")
    north.sees("0 of 2 parties have approved")
    south.open(page.url.removeprefix(north.root)).get_by_label("Reason").fill(MARKUP)
    south.press("Decline")
    north.sees(f"south says: {MARKUP}")
    north.look("study-cancelled")


def test_intervals_and_a_line(consoles, members):
    console, north = consoles["north"], members["north"]
    days = {"t": {"columns": {"day": {"type": "date", "min": "2030-01-01", "max": "2030-01-09"}}}}
    for changes, rows, marks in (
        (
            {"privacy": {"epsilon": 1}, "query": "SELECT g, COUNT(*) AS n FROM t GROUP BY g"},
            [{"g": g, "x": x} for g, x in ROWS["north"] * 30],
            {".whisker": 6},
        ),
        (
            {"tables": days, "query": "SELECT day, COUNT(*) AS n FROM t GROUP BY day"},
            [{"day": date(2030, 1, day)} for day in (1, 2, 2, 2, 8, 8)],
            {"circle": 3, ".trend": 2},
        ),
    ):
        study_id = north.propose(study(parties=["north"], **changes))
        north.approve(study_id)
        north.contribute(study_id, rows)
        north.result(study_id)
        page = console.open(f"studies/{study_id}/result")
        assert {mark: page.locator(mark).count() for mark in marks} == marks
        assert ("n_low" in page.content()) == ("privacy" in changes)
        console.look(f"result-{len(marks)}")


def test_a_party_gives_each_of_its_tables(consoles, members, tmp_path):
    console, north = consoles["north"], members["north"]
    tables = study()["tables"] | {
        "names": {"columns": {"g": study()["tables"]["t"]["columns"]["g"], "name": {"type": "text"}}}
    }
    query = "SELECT SUM(x) AS total FROM t JOIN names USING (g) WHERE name LIKE 'Al%'"
    north.approve(study_id := north.propose(study(parties=["north"], tables=tables, query=query)))
    page = console.open(f"studies/{study_id}")
    page.locator("[data-table=t]").set_input_files(write_csv(tmp_path / "t.csv", ROWS["north"]))
    names = write_csv(tmp_path / "names.csv", [("a", "Alpha"), ("b", "Beta")], ("g", "name"))
    page.locator("[data-table=names]").set_input_files(names)
    console.sees("No problems. 5 rows. t has 3 rows.")
    console.look("study-two-tables")
    console.press("Encrypt and contribute")
    console.sees("Encrypted and sent")
    assert north.result(study_id).rows == ((7001,),)


def test_a_custodian_approves_a_recovery(consoles, members):
    north, custodian = consoles["north"], consoles["h1-custodian"]
    members["north"].secrets.split("vault", b"open sesame", ["h1"], 1)
    for button, words in (("Deny", "denied"), ("Approve", "Your secret")):
        north.open("custody").get_by_label("Reason").fill(MARKUP)
        north.press("Ask to recover it")
        north.sees("Approvals: 0 of 1")
        custodian.open("custody")
        custodian.look("custody")
        custodian.press("Recover north/vault", "link")
        custodian.sees(f"The reason given: {MARKUP}")
        custodian.look("request")
        custodian.press(button)
        north.sees(words)
    assert north.saved("Recover and save", "button") == b"open sesame"


def test_stored_and_hosted_tables(stack, consoles, members):
    console, north, host = consoles["north"], members["north"], TableHost(stack.tables_of("bank"))
    north.tables.put(MARKUP, [{"g": "a", "x": 4}], study()["tables"]["t"])
    host.put("accounts", [{MARKUP: x} for x in (5, 7, 11)], [MARKUP])
    host.allow("north", north.home.fingerprint, 1, bfv=True)
    page = console.open("tables")
    page.get_by_text("accounts: 3 rows").click()
    page.get_by_label("The rows").fill("1\n3")
    page.get_by_label("Scheme").select_option("bfv")
    console.look("tables")
    console.press("Spend one query")
    expect(page.locator("#answer tbody td")).to_have_text(["2", "16", "8", "18"])
    console.look("result-figures")
    console.open("tables")
    console.press("Ask")
    expect(page.locator("#answer tbody td")).to_have_text(["1"])
    console.open("tables")
    console.press(f"Delete {MARKUP}")
    console.sees("You have stored no table")


def test_the_administrator_invites_and_revokes(stack, consoles):
    console = consoles["admin"]
    stack.enrol(["leaver"])
    console.open("people").get_by_label("Name", exact=True).fill("joiner")
    console.press("Make an invite")
    console.sees("It enrols joiner once")
    console.look("people")
    console.press("Revoke leaver")
    console.sees("Revoked leaver")
    assert "leaver" not in [card.name for card in stack.admin.identities()]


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
    people.get_by_text("Reinstate a key").click()
    people.get_by_label("Revoked name").fill("south")
    people.get_by_label("Its fingerprint").fill(fingerprint)
    admin.press("Reinstate")
    expect(page.locator("main")).not_to_contain_text("revoked")


def test_an_outage_is_shown(stack, consoles):
    console = consoles["north"]
    console.open("health")
    with down(stack, "auth"):
        console.sees("This page is out of date")
        console.open()
        console.sees("does not answer")
        console.look("outage")


def test_analyses_from_a_file_to_their_figures(consoles, members):
    north, south, folder = consoles["north"], members["south"], ROOT / "examples/trial"
    broken = {"type": "glm", "family": "binomial", "outcome": "age > 60", "predictors": ["age"]}
    changes = {"parties": ["north", "south"], "analyses.broken": broken, "privacy.reveal": "answer"}
    study_id = south.propose(load_study(folder / "study.yaml", changes))
    south.approve(study_id)
    page = north.open(f"studies/{study_id}")
    north.sees("What the rounds open")
    north.press("Approve")
    north.sees("leave the console running")
    with ThreadPoolExecutor() as pool:
        staying = pool.submit(south.contribute, study_id, folder / "south.csv")
        try:
            page.locator("[type=file]").set_input_files(folder / "north.csv")
            north.sees("No problems")
            north.press("Encrypt and contribute")
            north.press("See the result", "link")
        except BaseException:
            south.cancel(study_id)
            raise
    assert staying.result().rows == 240
    north.sees("broken has no result. There is separation at age")
    expect(page.locator("#analysis-odds tbody tr")).to_have_count(6)
    expect(page.locator("img.drawn")).to_have_count(3)
    for figure in page.locator("img.drawn").all():
        expect(figure).to_have_js_property("naturalWidth", 1600)
    assert b"Number at risk" in north.saved("curves as SVG")
    assert north.saved("hazards as CSV").decode() == south.analyses(study_id)["hazards"].to_csv()
    assert "baseline" in openpyxl.load_workbook(io.BytesIO(north.saved("Excel"))).sheetnames
    north.look("analyses")
