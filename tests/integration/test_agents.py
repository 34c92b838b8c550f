"""Three agents and an analyst, over TLS. North's rows are in a file, south's in a folder, and west's in PostgreSQL.

Each test builds on those before it.
"""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pandas as pd
import psycopg
import pytest
import statsmodels.formula.api as smf

from cipherpool import Agent, Budgets, Client, decisions
from cipherpool.errors import ReferredError, StateError
from harness.agents import agents
from harness.deployment import Deployment, revive
from support import cli, wait_for
from support.hooks import webhook
from support.policies import LISTED, MODEL, OWNERS, asking, listed_answer, patients, policy, write

TABLES = {owner: patients(owner) for owner in OWNERS}
ROWS = pd.DataFrame([row for rows in TABLES.values() for row in rows])
COUNT = "SELECT COUNT(*) AS n FROM patients WHERE age > 50"
RULES = {
    "studies_per_day": 50,
    "publish": True,
    "queries": [LISTED],
    "analyses": [MODEL],
    "epsilon_budget": 250,
    "epsilon_per_study": 100,
}


@pytest.fixture(scope="module")
def pool(tmp_path_factory, settings, backends):
    folder = tmp_path_factory.mktemp("agents")
    (folder / "south").mkdir()
    for part, rows in enumerate((TABLES["south"][:15], TABLES["south"][15:])):
        pd.DataFrame(rows).to_parquet(folder / f"south/{part}.parquet")
    with psycopg.connect(database := backends.postgres.new_database()) as connection:
        connection.execute("CREATE TABLE people (age int, arm text, cost int, salary int, email text)")
        connection.cursor().executemany(
            "INSERT INTO people VALUES (%s, %s, %s, %s, %s)", [[*x.values()] for x in TABLES["west"]]
        )
    with Deployment(folder / "stack", settings(gateway={"rate": 5000})) as stack, webhook() as hook:
        stack.connect()
        members = {
            name: Client.join(stack.admin.invite(name, url=stack.urls[scheme]), folder / f"home-{name}")
            for name, scheme in zip((*OWNERS, "analyst"), ("grpc", "http") * 2, strict=True)
        }
        for client in members.values():
            client.confirm_roster(stack.admin.roster().digest)
        policies = {
            "north": policy(write(folder / "north.csv", TABLES["north"]), **RULES) | {"notify": hook.url},
            "south": policy(folder / "south", **RULES),
            "west": policy(database, mapping={"query": "SELECT * FROM people"}, **RULES),
        }
        with agents({name: (members[name].home, own) for name, own in policies.items()}) as running:
            yield SimpleNamespace(
                stack=stack, members=members, analyst=members["analyst"], agents=running, hook=hook, folder=folder
            )


def spent(pool):
    return [Budgets(pool.members[owner].home).list()[0].spent for owner in OWNERS]


def outcomes(pool, owner, study_id):
    return [x.outcome for x in decisions(pool.members[owner].home) if x.study == study_id]


def query(pool, *arguments, **options):
    return cli("--home", pool.analyst.home.path, "query", *arguments, **options)


def test_a_listed_question_gets_the_exact_answer_in_one_command(pool):
    answer = json.loads(query(pool, LISTED.lower(), "--format", "json"))
    assert list(map(tuple, answer["rows"])) == listed_answer(TABLES.values())
    assert spent(pool) == [0, 0, 0]
    assert pool.hook.bodies == []


def test_any_other_question_has_noise_and_is_debited(pool):
    result = pool.analyst.datasets.query(COUNT)
    assert result.rows[0][0] == pytest.approx(
        (ROWS.age > 50).sum(), abs=1
    )  # At epsilon 100, a draw is almost surely 0.
    assert result.intervals[0][0] is not None
    assert "over the rows of north, south and west" in result.notes[0]
    assert spent(pool) == [100, 100, 100]


def test_a_denied_question_names_its_rule_and_goes_on_if_people_approve(pool):
    refusal = query(pool, "SELECT age / 50 AS old, COUNT(*) FROM patients GROUP BY 1", "--exact", status=2)
    assert "agent has left the study to a person (use: patients.age is not allowed for group; exact: " in refusal
    (notice,) = pool.members["south"].awaiting()
    wait_for(lambda: pool.hook.bodies)
    assert "awaits your approval. Your agent has left it to you, for: use and exact." in pool.hook.bodies[0]
    assert "group" in cli("--home", pool.members["north"].home.path, "agent", "log").splitlines()[-1]
    assert pool.analyst.show(notice.id).approved == ()
    for owner in OWNERS:
        pool.members[owner].approve(notice.id)
    for owner in OWNERS:
        pool.members[owner].contribute(notice.id, TABLES[owner], dataset=False)
    assert dict(pool.analyst.result(notice.id).rows) == Counter(ROWS.age // 50)
    assert outcomes(pool, "north", notice.id) == ["referred"]


def test_a_question_past_the_budget_is_refused_and_costs_nothing(pool):
    pool.analyst.datasets.query(COUNT)
    with pytest.raises(ReferredError, match=r"epsilon_budget: the study takes 100, and patients has 50 left") as caught:
        pool.analyst.datasets.query(COUNT)
    assert pool.analyst.show(caught.value.study_id).contributed == ()
    assert spent(pool) == [200, 200, 200]


def test_questions_at_the_same_time_cannot_overspend(pool):
    def ask(_):
        try:
            return bool(pool.analyst.datasets.query(COUNT, epsilon=20, parties=["north"]))
        except ReferredError:
            return False

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(ask, range(4))) == [False, False, True, True]
    assert spent(pool) == [240, 200, 200]


def test_an_agent_stays_for_a_models_rounds_through_being_killed(pool):
    south, west = pool.agents["south"], pool.agents["west"]
    south.kill()  # So the rounds cannot begin before west has been killed.
    pool.members["south"].approve(
        study_id := pool.analyst.propose(pool.analyst.datasets.draft("patients", analyses={"fit": MODEL}))
    )
    wait_for(lambda: "west" in pool.analyst.show(study_id).contributed)
    west.kill()
    south.start()
    wait_for(lambda: "waiting for west to contribute to the rounds" in pool.analyst.show(study_id).detail)
    assert [notice.kind for notice in pool.members["west"].awaiting() if notice.id == study_id] == ["round"]
    west.start()
    fit = pool.analyst.analyses(study_id, wait=120)["fit"]
    wanted = smf.ols("cost ~ drug + age", ROWS.assign(drug=(ROWS.arm == "drug").astype(int))).fit().params
    assert [row[1] for row in fit.rows] == pytest.approx(list(wanted), rel=1e-9)
    sent = Counter(x.sender for x in pool.analyst.messages(study_id) if x.kind == "contribution")
    assert sent["west"] == sent["north"] > 0
    wait_for(lambda: outcomes(pool, "west", study_id) == ["allowed", "contributed"])


def test_a_restart_and_an_outage_neither_debit_nor_contribute_twice(pool):
    north, west, gateway = pool.agents["north"], pool.agents["west"], pool.stack.roles["auth"]
    west.kill()
    pool.members["west"].approve(study_id := pool.analyst.propose(asking(COUNT, privacy={"epsilon": 5})))
    wait_for(lambda: set(pool.analyst.show(study_id).contributed) == {"north", "south"})
    north.kill()
    gateway.process.kill()
    for agent in (north, west):
        agent.start()
    wait_for(lambda: "Still trying" in west.log.read_text())
    revive(pool.stack, "auth").await_ready()
    assert pool.analyst.result(study_id, wait=120).contributors == OWNERS
    sent = Counter(x.sender for x in pool.analyst.messages(study_id) if x.kind == "contribution")
    assert sent["north"] == sent["south"] == sent["west"] > 0
    assert spent(pool) == [Decimal(245), 205, 205]
    assert list(pool.analyst.datasets.query(LISTED, parties=["south", "west"]).rows) == listed_answer(
        [TABLES["south"], TABLES["west"]]
    )


def test_rows_that_do_not_fit_are_told_to_their_owner_alone(pool):
    north, agent = pool.members["north"], pool.agents["north"]
    agent.await_ready()
    write(pool.folder / "north.csv", [*TABLES["north"], TABLES["north"][0] | {"cost": 987654}])
    with pytest.raises(ReferredError, match="data: the rows could not be read") as caught:
        pool.analyst.datasets.query(LISTED)
    study_id = caught.value.study_id
    assert "north" not in pool.analyst.show(study_id).approved
    assert "987654" in str(Agent(north, agent.policy).check(study_id))
    kept = "".join(path.read_text() for path in north.home.path.rglob("*.json"))
    assert "987654" not in str(caught.value) + agent.log.read_text() + "".join(pool.hook.bodies) + kept
    with httpx.Client(base_url=agent.monitor, trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/livez", "/readyz", "/other")] == [200, 200, 404]
        assert {"cipherpool_agent_unreadable 1.0", "cipherpool_agent_budget_spent_ratio 0.98"} <= set(
            http.get("/metrics").text.splitlines()
        )
    write(pool.folder / "north.csv", TABLES["north"])
    agent.kill()
    agent.start()
    assert list(pool.analyst.result(study_id, wait=120).rows) == listed_answer(TABLES.values())


def test_a_new_key_under_an_allowed_name_gets_nothing_until_it_is_confirmed(pool):
    new = Client.join(pool.stack.admin.invite("analyst", replace=True), pool.folder / "new-analyst")
    new.confirm_roster(digest := new.roster().digest)
    with pytest.raises(ReferredError, match="fingerprints: the owner has not confirmed") as caught:
        new.datasets.query(LISTED, parties=["south"])
    with pytest.raises(StateError):
        new.result(caught.value.study_id)
    pool.members["south"].confirm_roster(digest, replace=["analyst"])
    assert list(new.result(caught.value.study_id, wait=120).rows) == listed_answer([TABLES["south"]])
