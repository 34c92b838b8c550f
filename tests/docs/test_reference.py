"""What the manual lists is what the code has."""

import inspect
import posixpath
import re
import shlex

import pytest
import typer
from ruamel.yaml import YAML

import cipherpool
from cipherpool._internal import cli
from cipherpool._internal.agent.policy import Dataset
from cipherpool_auth.settings import GatewaySettings
from cipherpool_console import __main__ as console
from cipherpool_core.api.operations import OPERATIONS
from cipherpool_keyserver.__main__ import KeyserverSettings
from cipherpool_service import commands as server_cli
from cipherpool_share_holder.__main__ import HolderSettings
from cipherpool_table_host.__main__ import HostSettings
from oracle.clean_room import study_of
from support.manual import FENCE, PAGES, ROOT, blocks, lines, spans, text

SDK = "docs/sdk.md"


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", path.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def first_cells(page, heading):
    return "\n".join(re.findall(r"(?m)^\| (.*?) \|", text(page, heading)))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text(page))):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_index_lists_every_page_and_the_readme_every_guide():
    paths = [posixpath.relpath(page, "docs") for page in PAGES if not page.endswith("README.md")]
    assert [path for path in paths if f"]({path})" not in text("docs/README.md")] == []
    assert [page for page in PAGES if "/guides/" in page and f"]({page})" not in text("README.md")] == []


@pytest.mark.parametrize(
    ("guide", "example"),
    [
        ("hospitals", "trial/study.yaml"),
        ("campaign", "campaign/study.yaml"),
        ("agent", "clinics/north-policy.yaml"),
        ("telemetry", "telemetry/study.yaml"),
    ],
)
def test_a_guide_shows_its_whole_example(guide, example):
    assert YAML().load(*blocks(f"docs/guides/{guide}.md", "yaml")) == YAML().load(ROOT / "examples" / example)


@pytest.fixture(scope="module")
def command_tree():
    root = typer.main.get_command(cli.app)
    root.commands |= typer.main.get_command(server_cli.app).commands
    root.commands["console"] = typer.main.get_command(console.app)
    return root


@pytest.mark.parametrize("page", PAGES)
def test_commands_options_and_make_targets_exist(page, command_tree):
    """Also those that no test can run, and those within a sentence."""
    targets = re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text())
    for line in [*lines(page), *spans(page)]:
        if found := re.match(r"make((?: [a-z-]+)+)", line):
            assert set(found[1].split()) <= set(targets), line
        if found := re.search(r"(?:^|\(|=\S+ |-T auth )cipherpool (.*?)\)?$", line):
            command, words = command_tree, shlex.split(re.sub(r"--home \S+", "", found[1]), comments=True)
            while hasattr(command, "commands") and words and not words[0].startswith("-"):
                assert words[0] in command.commands, line
                command = command.commands[words.pop(0)]
            known = {"--help", *(name for option in command.params for name in option.opts + option.secondary_opts)}
            assert {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


def test_the_example_studies_and_query_are_accepted():
    study = YAML().load(*blocks("docs/study-file.md", "yaml"))
    cipherpool.explain(study)
    cipherpool.explain({"name": "claims", **YAML().load(*blocks("docs/joins.md", "yaml"))})
    study["tables"]["patients"]["columns"]["age"] = {"type": "integer", "min": 0, "max": 120}
    cipherpool.explain({**study, "query": blocks("docs/sql.md", "sql")[0]})


def test_the_clean_room_queries_are_accepted():
    for query in [*blocks("docs/sql.md", "sql")[1:], *blocks("docs/joins.md", "sql")]:
        assert "on its own machine" in str(cipherpool.explain(study_of(query)))


def test_the_campaigns_other_questions_are_accepted():
    overlap, reach = blocks("docs/guides/campaign.md", "sql")
    for query in (overlap, reach):
        cipherpool.explain(cipherpool.load_study(ROOT / "examples/campaign/study.yaml", {"query": query}))


def test_every_aggregate_in_the_sql_reference_is_accepted():
    columns = {name: {"type": "integer", "min": 0, "max": 9} for name in "xy"} | {"c": {"type": "boolean"}}
    study = {"name": "s", "parties": ["a", "b"], "tables": {"t": {"max_rows": 10, "columns": columns}}}
    calls = re.findall(r"`([A-Z_]+\(.*?)`", first_cells("docs/sql.md", "Aggregates"))
    assert len(calls) > 35
    for call in calls:
        call = re.sub(r"\bq\b", "0.5", call).replace("[DESC]", "DESC")
        cipherpool.explain({**study, "query": f"SELECT {call} FROM t"})


def test_the_api_page_lists_every_operation():
    listed = re.findall(r"`(\w+)`", first_cells("docs/api.md", None).split("Proof")[0])
    assert sorted(listed) == sorted(operation.name for operation in OPERATIONS)


def test_the_agent_page_lists_every_key_of_a_dataset():
    assert sorted(re.findall(r"`(\w+)`", first_cells("docs/agent.md", "The policy").split("`use`")[0])) == sorted(
        Dataset.keys()
    )


def test_the_operations_page_lists_every_setting():
    roles = (GatewaySettings, KeyserverSettings, HolderSettings, HostSettings)
    real = {name.upper() for role in roles for name in role.variables()}
    assert set(re.findall(r"`(\w+)`", first_cells("docs/operations.md", "Settings"))) <= real
    assert real <= {span.split("=")[0] for span in spans("docs/operations.md")}


@pytest.mark.parametrize(
    ("heading", "owner"),
    [
        ("Without a gateway", cipherpool),
        ("Between organisations", cipherpool.Client),
        ("Published datasets", cipherpool.Datasets),
        ("An agent", cipherpool.Agent),
        ("Stored tables", cipherpool.Tables),
        ("Secrets", cipherpool.Secrets),
        ("Selected sums", cipherpool.HostedTables),
    ],
)
def test_the_sdk_page_names_real_calls_and_keywords(heading, owner):
    calls = re.findall(r"`(\w+)\((.*?)\)`", first_cells(SDK, heading))
    assert calls
    for name, arguments in calls:
        assert set(re.findall(r"(\w+)=", arguments)) <= set(inspect.signature(getattr(owner, name)).parameters), name
    if inspect.isclass(owner):
        public = {name for name, _ in inspect.getmembers(owner, inspect.isroutine) if not name.startswith("_")}
        assert {name for name in public if not re.search(rf"\b{name}\(", text(SDK, heading))} == set()
