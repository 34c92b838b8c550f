"""The study that an analyst's question becomes."""

from datetime import datetime, timezone

import pytest

from cipherpool import PublishedDataset, load_study
from cipherpool._internal.datasets.drafting import check_agreed, draft, offers_of
from cipherpool._internal.datasets.judging import misses
from cipherpool.errors import InputError, NotFoundError, StudyError
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.plan.sql.sources import tables_named_in
from cipherpool_core.registry import admit
from cipherpool_core.study import document
from support.policies import COLUMNS, LISTED, dataset

MEAN = "SELECT AVG(cost) FROM patients"
SERVERS = [Identity().card(role, role, f"{role}-operator") for role in ("auth", "keyserver", "evaluator")]


def published(owner, name="patients", changed=(), **rules):
    stated = {key: value for key, value in dataset(**rules).items() if key != "data"}
    for column, changes in dict(changed).items():
        stated["columns"][column] |= changes
    return PublishedDataset(name, owner, datetime.now(timezone.utc), stated, True)


def drafted(sql, *offers, parties=(), me="analyst", servers=SERVERS, **choices):
    return draft(offers_of(offers, tables_named_in(sql), parties), {"query": sql}, me, servers, **choices)


def test_it_is_exact_only_if_every_owner_allows_that():
    listing, noisy = {"queries": [LISTED], "epsilon_budget": 9}, {"epsilon_budget": 9, "epsilon_per_study": 0.25}
    both = published("north", **listing), published("south", min_group=5, **listing)
    assert drafted(LISTED, *both).privacy == {"reveal": "safe", "min_group": 5}
    assert drafted(MEAN, *both).privacy == {"epsilon": "1"}
    assert drafted(LISTED, both[0], published("south", **noisy)).privacy == {"epsilon": "0.25"}
    assert drafted(LISTED, *both, epsilon=0.1).privacy == {"epsilon": "0.1"}
    assert "epsilon" not in drafted(MEAN, *both, exact=True).privacy
    assert "epsilon" not in drafted("SELECT MAX(cost) FROM patients", both[0]).privacy


def test_one_declaration_covers_every_owners():
    offers = [
        published("north", changed={"age": {"min": 18}, "arm": {"values": ["drug", "none"]}}, exact="any"),
        published("south", changed={"age": {"max": 99}, "cost": {"clip": True}}, max_rows=500, exact="any"),
    ]
    study = drafted("SELECT arm, AVG(age) FROM PATIENTS GROUP BY 1", *offers)
    table = study.tables["patients"]
    assert (table.max_rows, table.columns["age"].min, table.columns["age"].max) == (500, 0, 120)
    assert table.columns["arm"].values == ("drug", "none", "placebo")
    assert [misses({"patients": x.rules}, admit(study), x.owner, "analyst") for x in offers] == [[], []]
    assert load_study(document.parse(document.dump(study.to_data()), "")[0]).to_data() == study.to_data()
    with pytest.raises(StudyError, match="no column cost"):
        drafted(MEAN, *offers)


def test_a_join_takes_each_table_from_its_owner_and_asks_for_trust_only_if_it_must():
    sql = "WITH p AS (SELECT * FROM patients) SELECT SUM(v.cost) FROM p JOIN visits v USING (email)"
    offers = published("north", exact="any"), published("south", "visits", exact="any")
    study = drafted(sql, *offers)
    assert ({name: x.owners for name, x in study.tables.items()}, study.privacy) == (
        {"patients": ("north",), "visits": ("south",)},
        {"reveal": "safe"},
    )
    assert drafted(sql, *offers, me="north").privacy["trust"] == ["north"]


@pytest.mark.parametrize("name", ["keyserver", "notary"])
def test_it_takes_the_servers_that_the_owners_allow(name):
    cards = {card.name: card for card in (*SERVERS, Identity().card("notary", "keyserver", "notary"))}
    study = drafted(MEAN, published("north", servers=[name, "evaluator"], exact="any"), servers=[*cards.values()])
    assert study.to_data()["servers"] == {name: {"fingerprint": cards[name].fingerprint}}


def test_a_stranger_that_publishes_the_same_name_is_noticed_before_anything_is_proposed():
    owners = published("north"), published("south")
    check_agreed(offers_of(owners, ["patients"], ()), "analyst")
    for other in (published("aaa"), published("west", proposers=["another"])):
        with pytest.raises(InputError, match=r"such as: --party north --party south$"):
            check_agreed(offers_of([other, *owners], ["patients"], ()), "analyst")


def test_nobody_is_left_out_unless_the_analyst_says_so():
    offers = published("north"), published("south", proposers=["somebody-else"]), published("west", "visits")
    assert drafted(MEAN, *offers).parties == ("north", "south")
    assert drafted(MEAN, *offers, parties=["North"]).parties == ("north",)
    with pytest.raises(NotFoundError, match="west has published none of patients"):
        drafted(MEAN, *offers, parties=["north", "west"])
    with pytest.raises(NotFoundError, match="Did you mean patients"):
        drafted("SELECT COUNT(*) FROM patient", *offers)
    with pytest.raises(StudyError, match="south's dataset patients: a_later_rule: unknown key"):
        drafted(MEAN, offers[0], published("south", a_later_rule=1))
    with pytest.raises(InputError, match="no column that the others declare alike"):
        drafted(MEAN, offers[0], published("south", columns={"x": COLUMNS["age"] | {"use": "group"}}))
