"""Selected sums between real hosts and clients."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from cipherpool import HostedTables, PostgresQuery, TableHost, run_select
from cipherpool._internal.hosted import asking
from cipherpool._internal.local.stack import Stack, every_server, host_servers
from cipherpool.errors import InputError, NotFoundError, StudyFailedError, TrustError
from support import COMMAND, cli, write_csv
from support.inside import down, everything, sql

ACCOUNTS = [("k1", "918273.25"), ("k2", ""), ("k3", "-20.5"), ("k4", "7")]


@pytest.fixture(scope="module")
def stack(tmp_path_factory, settings):
    with Stack(
        tmp_path_factory.mktemp("hosts"), [every_server()[0], *host_servers(["h1", "h2"])], settings=settings()
    ) as own:
        own.connect()
        yield own


@pytest.fixture(scope="module")
def cast(stack, backends):
    members = stack.enrol(["ann", "bob", "eve"])
    table = write_csv(stack.folder / "accounts.csv", ACCOUNTS, ("id", "balance"))
    cli(
        "host",
        "put",
        "a",
        "--tables",
        stack.tables_of("h1"),
        "--data",
        table,
        "--column",
        "balance",
        "--id-column",
        "id",
    )
    query = "SELECT 'k' || n AS id, 100 * n AS balance FROM generate_series(3, 5) n ORDER BY n"
    second = TableHost(stack.tables_of("h2"))
    second.put("b", PostgresQuery(backends.postgres.url(), query), ["balance"], id_column="id")
    for host in ("h1", "h2"):
        for name in ("ann", "bob"):
            TableHost(stack.tables_of(host)).allow(
                name, members[name].home.fingerprint, 50, weights=True, bfv=host == "h1"
            )
    return members


def test_two_clients_and_two_hosts_from_the_command_line(stack, cast, tmp_path):
    ann, bob = (("--home", cast[name].home.path) for name in ("ann", "bob"))
    (ids := tmp_path / "ids.csv").write_text("id,weight\nk1,2\nk2,9\nk3,-1\n")
    assert "h2/b" in cli(*ann, "catalogue")
    asked = ("select", "--table", "h1/a", "--table", "h2/b", "--column", "balance", "--with", "bob")
    assert "do not learn which rows" in " ".join(cli(*ann, *asked, "--explain").split())
    cli(*ann, "precompute", 20)
    picked = ("--ids", ids, "--weights", "--format", "csv")
    command = map(str, (COMMAND, *ann, *asked, *picked, "--stat", "count,sum,weighted_sum"))
    with subprocess.Popen(list(command), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as lead:
        joined = cli(*bob, "select", "--join", lead.stderr.readline().split()[-1], *picked)
        assert joined == lead.stdout.read() == "count,sum,weighted_sum\n3,918552.75,1836267.00\n"
    hosted = cast["ann"].hosted
    assert hosted.precompute(0) == 20  # A key that serves other queries must not decrypt for partners.
    assert (hosted.select("h2/b", "balance", [1, 3], scheme="paillier").rows, hosted.precompute(0)) == (
        ((2, 800, 400, 20000),),
        0,
    )
    assert cast["bob"].hosted.catalogue("h2").queries_left == 48
    assert b"91827325" not in everything(stack, "auth") + stack.roles["h1"].log.read_bytes()


def test_the_allow_list_and_a_budget_that_survives_a_restart(stack, cast):
    eve, host = cast["eve"], TableHost(stack.tables_of("h1"))

    def ask(**options):
        return eve.hosted.select("h1/a", "balance", [3, 4], statistics="sum", key_bits=2048, **options).rows

    host.allow("eve", cast["ann"].home.fingerprint, 2)
    with pytest.raises(StudyFailedError, match="not on the allow-list"):
        ask()
    host.allow("eve", eve.home.fingerprint, 2, exact=True)
    with pytest.raises(StudyFailedError, match="has not granted eve the use of Paillier"):
        ask()
    host.allow("eve", eve.home.fingerprint, 2, paillier=True)
    with pytest.raises(StudyFailedError, match="has not granted eve the use of weights"):
        eve.hosted.select("h1/a", "balance", {3: 2}, key_bits=2048)
    with pytest.raises(StudyFailedError, match="has not granted eve the use of BFV"):
        ask(scheme="bfv")
    assert ask() == ((Decimal("-13.50"),),)
    with down(stack, "h1"):
        pass
    assert ask() == ((Decimal("-13.50"),),)
    with pytest.raises(StudyFailedError, match="0 queries left"):
        ask()
    host.allow("eve", eve.home.fingerprint, 3, bfv=True)
    with pytest.raises(StudyFailedError, match="not as the query says"):
        _stale(eve, host)
    assert ask(scheme="bfv") == ((Decimal("-13.50"),),)


def _stale(client, host):
    def replace(query_id):
        host.put("c", [{"x": 2}], ["x"], replace=True)

    replace("")
    host.allow(client.name, client.home.fingerprint, 3, tables=["a", "c"], bfv=True)
    client.hosted.select("h1/c", "x", [1], key_bits=2048, proposed=replace)


def test_mistakes_cost_no_query(cast):
    ann, bob = cast["ann"].hosted, cast["bob"].hosted
    left = ann.catalogue("h1").queries_left
    for error, words, arguments, options in (
        (NotFoundError, "no table z", ("h1/z", "balance", [1]), {}),
        (NotFoundError, "Did you mean balance", ("h1/a", "balanse", [1]), {}),
        (InputError, "HOST/TABLE", ("a", "balance", [1]), {}),
        (InputError, "no row 5", ("h1/a", "balance", [5]), {}),
        (InputError, "go together", ("h1/a", "balance", {1: 3}), {"statistics": "sum"}),
        (InputError, "waiting for approval from bob", ("h1/a", "balance", [1]), {"partners": "bob", "wait": 0}),
    ):
        with pytest.raises(error, match=words):
            ann.select(*arguments, key_bits=2048, **options)

    def differ(query_id):
        joining.append(pool.submit(bob.join, query_id, [2]))

    with ThreadPoolExecutor() as pool:
        joining = []
        with pytest.raises((InputError, StudyFailedError), match=r"other rows|gave the query up"):
            ann.select("h1/a", "balance", [1], partners="bob", key_bits=2048, proposed=differ)
        assert isinstance(joining[0].exception(), InputError | StudyFailedError)
    assert ann.catalogue("h1").queries_left == left
    cast["bob"].home.trust("h2", cast["eve"].home.fingerprint, replace=True)
    with pytest.raises(TrustError, match="has changed"):
        bob.catalogue("h2")


@pytest.fixture
def guest(stack, cast, new_name):
    """A client with the default grant on a new table of the numbers to 100, and that table's name."""
    (client,) = stack.enrol([name := new_name()]).values()
    table = write_csv(stack.folder / "numbers.csv", [(x, f"p{x}") for x in range(1, 101)], ("x", "id"))
    folder, options = ("--tables", stack.tables_of("h2")), ("--bounds", "x=0:100", "--budget", 2, "--id-column", "id")
    cli("host", "put", name, *folder, "--data", table, "--column", "x", *options)
    cli("host", "allow", name, client.home.fingerprint, *folder, "--queries", 9, "--table", name)
    return client, f"h2/{name}"


def test_by_default_a_client_gets_noisy_answers_from_its_own_tables_within_a_budget(stack, guest):
    (client, table), host = guest, TableHost(stack.tables_of("h2"))
    assert [x.name for x in client.hosted.catalogue("h2").tables] == [client.name]
    with pytest.raises(NotFoundError, match="no table b"):
        client.hosted.ids("h2/b")
    with pytest.raises(InputError, match="at least 5 values"):
        client.hosted.select(table, "x", [7])
    results = [client.hosted.select(table, "x", range(1, 51), statistics="sum")]
    host.put(client.name, [{"x": x} for x in range(1, 101)], ["x"], replace=True, epsilon="0.75")
    results.append(client.hosted.select(table, "x", range(1, 51), statistics="sum"))
    for result, half in zip(results, (300, 399), strict=True):  # The 95% point of a Laplace law is 3 times its scale.
        ((total,),), (((low, high),),) = result.rows, result.intervals
        assert (abs(total - 1275) < 3000, high - total, total - low) == (True, *[pytest.approx(half, abs=2)] * 2)
    assert client.hosted.catalogue("h2").epsilon_left == {client.name: Decimal("0.25")}
    with pytest.raises(StudyFailedError, match=r"0\.25 left of its privacy budget"):
        client.hosted.select(table, "x", range(1, 51))
    host.allow(client.name, client.home.fingerprint, 9, exact=True)
    assert client.hosted.select(table, "x", range(1, 51), statistics=["count", "sum"]).rows == ((50, 1275),)
    assert sql(stack, "auth", "SELECT COUNT(*) FROM chunks WHERE kind IN ('reply', 'corrections')") == [(0,)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda table: table["guard"].pop("epsilon"), "not granted .* exact answers"),
        (lambda table: table["guard"].update(epsilon="100"), "not as the query says"),
        (lambda table: table["guard"].update(min_values=1), "not as the query says"),
        (lambda table: table["guard"].update(high=1), "not as the query says"),
        (lambda table: table.update(table="b"), "granted .* no table b"),
    ],
)
def test_the_host_refuses_a_query_that_states_weaker_rules(guest, monkeypatch, change, words):
    (client, table), honest = guest, HostedTables._written

    def forged(self, protocol, name, partners, options):
        for each in options.get("hosted", ()):
            change(each)
        return honest(self, protocol, name, partners, options)

    monkeypatch.setattr(HostedTables, "_written", forged)
    with pytest.raises(StudyFailedError, match=words):
        client.hosted.select(table, "x", range(1, 51))


def test_a_rehearsal_has_the_same_defaults(tmp_path):
    table, rows = write_csv(tmp_path / "t.csv", [(x,) for x in range(20)], ("x",)), tmp_path / "rows.txt"
    options = ("select", "--local", table, "--column", "x", "--rows", rows)
    rows.write_text("7\n")
    assert "at least 5 values" in cli(*options, status=2)
    rows.write_text("1\n2\n3\n4\n5\n")
    assert cli(*options, "--clients", 2, "--format", "csv").startswith("count,count_low,count_high,sum,sum_low,")


def test_a_rehearsal(tmp_path):
    table = write_csv(tmp_path / "accounts.csv", ACCOUNTS, ("id", "balance"))
    (rows := tmp_path / "rows.txt").write_text("2\n3\n8\n")
    options = ("select", "--local", table, "--local", table, "--column", "balance", "--rows", rows)
    answer = cli(*options, "--scheme", "bfv", "--clients", 2, "--format", "json")
    assert json.loads(answer)["rows"] == [[2, -13.5, -6.75, 378.125]]
    assert "no scheme" in cli(*options, "--scheme", "rsa", status=2)


def test_a_rehearsal_gives_the_reason_why_a_partner_gave_up(monkeypatch):
    def check_pledges(log, selection):
        if log.me == "client-2":
            raise InputError("Its own reason.")

    monkeypatch.setattr(asking, "check_pledges", check_pledges)
    with pytest.raises(InputError, match="Its own reason"):
        run_select([[{"x": x} for x in range(12)]], "x", range(1, 7), clients=2)
