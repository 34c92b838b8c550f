"""Drafting, signing and reading a study in the console."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import openpyxl
import pandas as pd
from playwright.sync_api import expect

from cipherpool import Study, load_study
from harness.agents import agents
from support import ROWS, study, write_csv
from support.browser import MARKUP
from support.manual import ROOT
from support.policies import LISTED, listed_answer, patients, policy, write


def test_two_parties_from_proposal_to_chart(consoles, members, tmp_path):
    north, south = consoles["north"], consoles["south"]
    rows = {"north": [(MARKUP, 10), ("b", 20)] * 5, "south": [(MARKUP, 16), ("b", -3), ("b", 1)]}
    rows["south"] += [(MARKUP, 0), (MARKUP, 0), ("b", 0)]  # Each group needs three rows besides a recipient's own.
    files = {name: write_csv(tmp_path / f"{name}.csv", own, ("ward", "days")) for name, own in rows.items()}
    page = north.open()
    north.press("New study", "link")
    north.drop("Drop a sample", files["north"])
    expect(page.get_by_role("textbox", name="SQL")).to_have_value(re.compile("GROUP BY ward"))
    page.get_by_label("Name", exact=True).fill(name := f"</title><script>alert(2)</script>{MARKUP}")
    page.get_by_label("Least").last.fill("-10")
    for group in ("Holds rows", "Gets the answer"):
        page.get_by_role("group", name=group).get_by_label("south").check()
    page.get_by_role("textbox", name="SQL").fill("SELECT SUM(nope) FROM records")
    expect(page.locator("#preview .bad")).to_contain_text("nope")
    query = f'SELECT ward, SUM(days) AS "{MARKUP}", COUNT(*) AS n FROM records WHERE days > -9 GROUP BY ward'
    page.get_by_role("textbox", name="SQL").fill(query)
    expect(page.locator("#preview")).to_contain_text("exactly the other party's own totals")
    north.look("draft")
    assert b"min: -10" in north.saved("Save as a file", "button")
    north.take("Propose", "Propose the study")
    north.take("Approve", "Sign the study")
    north.sees("1 of 2 parties have approved")

    (members["south"].home.path / "trust/north.json").unlink()
    south.open()
    south.look("list")
    south.press("A study of north's awaits your approval.", "link")
    south.sees(query)
    south.take("Approve", "Sign the study")
    south.sees("You have not confirmed")
    south.press("Confirm north", None)
    for who, words in (("south", "Someone may be posing"), ("north", "Confirmed north")):
        south.look("study-proposed")
        south.page.get_by_label("The fingerprint of north").fill(members[who].home.fingerprint)
        south.page.keyboard.press("Enter")
        south.sees(words)
    south.take("Approve", "Sign the study")

    north.sees("2 of 2 parties have approved")  # With no reload.
    page.locator("#contribute [type=file]").set_input_files(
        write_csv(tmp_path / "bad.csv", [("b", "<b>")], ("ward", "days"))
    )
    expect(page.locator("#contribute .bad")).to_contain_text(re.compile(r"^bad\.csv.*<b>", re.DOTALL))
    north.look("study-bad-file")
    for who, console in (("north", north), ("south", south)):
        expect(console.page.locator("#contribute .drop")).to_be_visible()
        dropped = console.page.evaluate_handle(
            "text => { const data = new DataTransfer(); data.items.add(new File([text], 'mine.csv')); return data }",
            files[who].read_text(),
        )
        console.page.dispatch_event(".drop", "drop", {"dataTransfer": dropped})
        console.sees(f"No problems. {len(rows[who])} rows")
        console.take("Encrypt and contribute", "Send the table")
        console.sees("Encrypted and sent")
    north.press("See the result", "link")
    expect(page.locator("#answer tbody td")).to_have_text([MARKUP, "66", "8", "b", "98", "8"])
    assert page.title() == f"{name} · Cipherpool"
    assert {MARKUP, "b", "66", "98", "ward"} <= set(north.figures()[0])
    north.sees("a group is withheld, and a cell is NULL, if it rests on only 1 or 2 rows", "#table")
    north.look("result")
    assert north.saved("CSV").decode() == f"ward,{MARKUP},n\n{MARKUP},66,8\nb,98,8\n"
    north.press("What the servers saw", "link")
    expect(page.locator("#seen-auth")).to_contain_text("Sealed: it cannot open this")
    expect(page.locator("#seen-evaluator")).to_contain_text("under a one-time pad")
    expect(page.locator("#seen-keyserver")).not_to_contain_text("under a one-time pad")
    north.look("servers")
    north.press("Overview", "link")
    assert north.saved("Verify and download").startswith(b'{"audit":1')

    north.take("Repeat", "Propose it again")
    north.sees("Nothing: it has the same terms", "#changes")
    south.open(page.url.removeprefix(north.root)).get_by_label("Reason").fill(MARKUP)
    south.take("Decline", "End the study")
    north.sees(f"south says: {MARKUP}")
    north.look("study-cancelled")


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
    console.take("Encrypt and contribute", "Send the table")
    console.sees("Encrypted and sent")
    assert north.result(study_id).rows == ((7001,),)


def test_analyses_from_a_file_to_their_figures(consoles, members):
    north, south, folder = consoles["north"], members["south"], ROOT / "examples/trial"
    broken = {"type": "glm", "family": "binomial", "outcome": "age > 60", "predictors": ["age"]}
    changes = {"parties": ["north", "south"], "analyses.broken": broken, "privacy.reveal": "answer"}
    study_id = south.propose(load_study(folder / "study.yaml", changes))
    south.approve(study_id)
    page = north.open(f"studies/{study_id}")
    north.sees("What the rounds open")
    north.take("Approve", "Sign the study")
    north.sees("leave the console running")
    with ThreadPoolExecutor() as pool:
        staying = pool.submit(south.contribute, study_id, folder / "south.csv")
        try:
            page.locator("#contribute [type=file]").set_input_files(folder / "north.csv")
            north.sees("No problems")
            north.take("Encrypt and contribute", "Send the table")
            north.press("See the result", "link")
        except BaseException:
            south.cancel(study_id)
            raise
    assert staying.result().rows == 240
    north.sees("broken has no result. There is separation at age")
    expect(page.locator("#analysis-odds tbody tr")).to_have_count(6)
    odds, curves, _ = north.figures()
    for term, *_, ratio, low, high in (row for row in north.table("#analysis-odds")[1:]):
        assert {term, "{:#.3g} ({:#.3g} to {:#.3g})".format(*map(float, (ratio, low, high)))} <= set(odds)
    rows = pd.concat(pd.read_csv(folder / f"{party}.csv") for party in ("north", "south"))
    arms = [rows[rows.arm == arm] for arm in ("placebo", "drug")]
    assert {"placebo", "drug", *(str(len(own)) for own in arms)} <= set(curves)
    baseline = {row[0]: row[1:3] for row in north.table("#baseline-baseline")}
    assert baseline["rows"] == [str(len(own)) for own in arms]
    assert baseline["age, mean (SD)"] == [f"{own.age.mean():.4g} ({own.age.std():.4g})" for own in arms]
    assert baseline["grade: II"] == [
        f"{(own.grade == 'II').sum()} ({100 * (own.grade == 'II').sum() / own.grade.count():.4g}%)" for own in arms
    ]
    assert b"Number at risk" in north.saved("curves as SVG")
    assert north.saved("hazards as CSV").decode() == south.analyses(study_id)["hazards"].to_csv()
    assert "baseline" in openpyxl.load_workbook(io.BytesIO(north.saved("Excel"))).sheetnames
    north.look("analyses")


def answered(member, rows, **changes):
    member.approve(study_id := member.propose(study(parties=[member.name], **changes)))
    member.contribute(study_id, rows)
    member.result(study_id)
    return f"studies/{study_id}/result"


def test_a_chart_has_the_tables_labels_and_values(consoles, members):
    console, north = consoles["north"], members["north"]
    columns = {"age": {"type": "integer", "min": 0, "max": 99}, "sex": {"type": "category", "values": ["f", "m"]}}
    counts = {(34, "f"): 107, (38, "m"): 104, (61, "f"): 113, (65, "m"): 109}
    rows = [{"age": age, "sex": sex} for (age, sex), count in counts.items() for _ in range(count)]
    query = "SELECT age / 10 AS decade, sex, COUNT(*) AS n FROM t GROUP BY 1, 2 ORDER BY 1, 2"
    console.open(answered(north, rows, tables={"t": {"columns": columns}}, query=query))
    assert console.table("#answer") == [[str(age // 10), sex, str(count)] for (age, sex), count in counts.items()]
    (texts,) = console.figures()
    assert " ".join(texts).endswith("n 3 6 decade 107 113 104 109 sex f m")
    console.look("result-grouped")
    assert console.saved("n as PNG")[1:4] == b"PNG"

    noisy = {"privacy": {"epsilon": 1}, "query": "SELECT g, COUNT(*) AS n FROM t GROUP BY g"}
    page = console.open(answered(north, [{"g": g, "x": x} for g, x in ROWS["north"] * 30], **noisy))
    expect(page.locator("#answer th")).to_have_text(["g", "n", "n_low", "n_high"])
    assert {"n, with 95% intervals", *(cell for row in console.table("#answer") for cell in row[:2])} <= set(
        *console.figures()
    )
    console.look("result-noisy")

    days = {"t": {"columns": {"day": {"type": "date", "min": "2030-01-01", "max": "2030-01-09"}}}}
    rows = [{"day": date(2030, 1, day)} for day in (1, 2, 2, 2, 8, 8)]
    console.open(answered(north, rows, tables=days, query="SELECT day, COUNT(*) AS n FROM t GROUP BY day"))
    assert {"day", "n", "08"} <= set(*console.figures())
    console.look("result-line")


EVERY_KEY = {
    "name": "every key",
    "parties": ["south", "north"],
    "recipients": ["north"],
    "tables": {
        "mine": {
            "from": ["north"],
            "max_rows": 12,
            "max_per_key": 2,
            "columns": {
                "id": {"type": "key", "normalise": ["case", "leading zeros"]},
                "pay": {
                    "type": "decimal",
                    "min": 0,
                    "max": "99.5",
                    "places": 1,
                    "clip": True,
                    "round": True,
                    "currency": "EUR",
                },
            },
        },
        "theirs": {
            "from": ["south"],
            "max_rows": 15,
            "columns": {
                "id": {"type": "key", "normalise": ["case", "leading zeros"], "source": "Member"},
                "ward": {"type": "category", "values": ["7", 'say "x"', MARKUP, "a\tb"], "missing": [-99, "n/a"]},
                "seen": {"type": "timestamp", "min": "2030-01-01", "max": "2031-01-01", "timezone": "Europe/Oslo"},
                "note": {"type": "text", "max_values": 5},
            },
        },
    },
    "query": "SELECT ward,\tSUM(pay)\nFROM mine JOIN theirs USING (id) GROUP BY 1\n",
    "privacy": {"reveal": "answer", "min_group": 2, "trust": ["north"]},
    "deadline": "2099-01-31T00:00:00Z",
}


def test_an_owner_sees_all_that_it_signs_and_checks_its_file_first(consoles, members, tmp_path):
    console = consoles["south"]
    study_id = members["north"].repeat(members["north"].propose(EVERY_KEY), {"tables.theirs.max_rows": 16})
    page = console.open(f"studies/{study_id}")
    console.sees("tables.theirs.max_rows was 15, and is now 16", "#changes")
    for words in (
        "from 0 to 99.5, with 1 place, in EUR",
        "A value out of bounds is clipped to the bound. Further places are rounded.",
        f'7, say "x", {MARKUP}',
        "No value is meant by -99, n/a",
        "It is read from the header Member",
        "at most 12 rows, and 2 for one key",
        "held by south. Each gives at most 16 rows",
        "the answer with its small groups",
        "You trust north not to craft a table",
        "deadline: '2099-01-31",
    ):
        console.sees(words, "#terms")
    console.look("study-terms")
    for ward, words in (("unknown", "unknown"), ("7", "No problems. 1 row.")):
        console.drop(
            "Drop a CSV",
            write_csv(
                tmp_path / f"{ward}.csv", [("k", ward, "2030-05-05 10:00", "")], ("Member", "ward", "seen", "note")
            ),
        )
        console.sees(words, "#decide output")
        with page.expect_response(lambda reply: reply.request.method == "POST"):
            console.take("Approve", "Sign the study")
        assert ("south" in members["south"].show(study_id).approved) == (ward == "7")


def test_a_study_file_comes_back_from_the_form_as_it_was(consoles, members, tmp_path):
    console = consoles["north"]
    trial = load_study(ROOT / "examples/trial/study.yaml", {"parties": ["north", "south"], "recipients": ["south"]})
    page = console.open("draft")
    console.press("A study file", None)
    for loaded in (load_study(EVERY_KEY), trial):
        (file := tmp_path / f"{loaded.name}.yaml").write_text(loaded.model_dump_json(exclude_unset=True))
        console.drop("Drop a study file", file)
        console.sees(f"The study {loaded.name}", "#preview")
        console.look(f"draft-{loaded.name[:5]}")
        saved = Study.parse(console.saved("Save as a file", "button")).to_data()
        assert saved == loaded.changed({"protocol": "shares"}).to_data()
    file.write_text("name: [")
    console.drop("Drop a study file", {"name": "broken.yaml", "mimeType": "text/plain", "buffer": b"name: ["})
    console.sees("broken.yaml, line 1: not valid YAML")
    expect(page.get_by_label("Name", exact=True)).to_have_value("trial")


def test_a_join_and_analyses_are_drafted_from_nothing(consoles, members):
    console = consoles["north"]
    page = console.open("draft")
    page.get_by_role("group", name="Holds rows").get_by_label("south").check()
    page.get_by_label("Name", exact=True).fill("by hand")
    for at, (name, owner) in enumerate((("mine", "north"), ("theirs", "south"))):
        console.press("Add a table")
        table = page.locator("#tables > fieldset").nth(at)
        expect(table.get_by_label("Table", exact=True)).to_be_focused()
        page.keyboard.type(name)
        table.get_by_label(owner).check()
        table.get_by_label("Column", exact=True).fill("id")
        table.get_by_label("Type").select_option("key")
    page.get_by_role("textbox", name="SQL").fill("SELECT COUNT(*) FROM mine JOIN theirs USING (id)")
    console.sees("north would both contribute to this join and read its answer", "#preview")
    page.get_by_role("group", name="Whom the others trust").get_by_label("north").check()
    console.sees("by signing, you trust north", "#preview")
    console.look("draft-join")

    console.press("Remove the table")
    table = page.locator("#tables > fieldset")
    table.get_by_label("south").uncheck()
    console.press("Add a column")
    column = table.locator(".part").nth(1)
    for label, text in (("Column", "age"), ("Least", "0"), ("Most", "99")):
        column.get_by_label(label, exact=True).fill(text)
    page.get_by_label("It asks for").select_option("analyses")
    console.press("Add an analysis")
    page.get_by_label("Analysis", exact=True).fill("ages")
    page.get_by_label("Variables").fill("age")
    console.sees("ages: summary (columns: age)", "#preview")
    console.take("Propose", "Propose the study")
    console.sees("ages: summary (columns: age)", "#terms")


def test_enter_in_a_field_takes_no_final_step(consoles, members, tmp_path):
    console, north = consoles["north"], members["north"]
    page, before, posts = console.open("draft"), len(north.studies()), []
    page.on("request", listener := lambda call: posts.append(call.url.rpartition("/")[2]))
    console.drop("Drop a sample", write_csv(tmp_path / "t.csv", ROWS["north"]))
    console.sees("Protocol shares", "#preview")
    for field in page.locator("#draft input:visible").all():
        field.press("Enter")
    console.press("Propose")
    console.sees("Propose this study?", "dialog")
    console.look("confirmation")
    page.keyboard.press("Enter")  # The dialog opens on its way back.
    expect(page.locator("dialog")).to_be_hidden()
    study_id = north.propose(study(parties=["north", "south"]))
    console.open(f"studies/{study_id}").get_by_label("Reason").press("Enter")
    console.press("Decline")
    page.keyboard.press("Escape")
    console.open()
    page.remove_listener("request", listener)
    assert not {"propose", "file", "decline"} & set(posts)
    assert (len(north.studies()), north.show(study_id).status.ended) == (before + 1, False)


def test_from_published_datasets_to_the_agents_decisions(consoles, members, tmp_path):
    analyst, owner, rows = consoles["north"], consoles["south"], patients("south")
    people = {"proposers": ["north"], "recipients": ["north"], "queries": [LISTED], "epsilon_budget": 2}
    with agents({"south": (members["south"].home, policy(write(tmp_path / "t.csv", rows), publish=True, **people))}):
        analyst.open("datasets")
        assert ["arm", "category", "placebo, drug", "group"] in analyst.table("main")
        analyst.look("datasets")
        analyst.press("Ask question 1 of patients of south", "link")
        analyst.sees("It keeps to the rules that south has published.", "#preview")
        analyst.take("Propose", "Propose the study")
        analyst.press("See the result", "link")
        assert analyst.table("#answer") == [list(map(str, row)) for row in listed_answer([rows])]

        page = analyst.open("draft")
        analyst.press("Published datasets", None)
        page.get_by_label("A question to them").fill("SELECT age / 50, COUNT(*) FROM patients GROUP BY 1")
        analyst.press("Draft it by their rules")
        analyst.sees(
            "The agent of south would leave this to a person. use: patients.age is not allowed for group", "#preview"
        )
        expect(page.get_by_label("Noise (epsilon)")).to_have_value("1")
        analyst.take("Propose", "Propose the study")
        analyst.sees("south's agent has left the study to a person (use: ")
    owner.open("agent")
    latest = owner.table("#agent section:first-of-type")[:3]
    assert [row[1] for row in latest] == ["referred", "contributed", "allowed"]
    for words in ("It has spent 0 of its budget of 2", "Only to the questions below", "north, up to 10 studies a day"):
        owner.sees(words)
    owner.look("agent")
