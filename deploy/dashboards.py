"""Writes the chart's Grafana dashboards: python deploy/dashboards.py

A gauge that is read from a database is reported by each replica, so a query takes its max and never its sum.
"""

from pathlib import Path

from grafana import Dashboard, Panel, render

FOLDER = Path(__file__).parent / "helm" / "cipherpool" / "dashboards"

CHOSEN = 'namespace="$namespace", server=~"$server"'
GATEWAY = 'namespace="$namespace", server="auth"'
COMPUTING = f'{CHOSEN}, server!="auth"'  # The gateway exports the servers' gauges too, as zeros.
SHARES = f'{CHOSEN}, protocol="shares"'
PREFHE = f'{CHOSEN}, protocol=~"prefhe.*"'  # With prefhe-sgx and prefhe-aes.
PRIO = f'{CHOSEN}, protocol="prio"'
UNLYNX = f'{CHOSEN}, protocol="unlynx"'
OUTSOURCED = f'{CHOSEN}, protocol="outsourced"'
_REFUSED = "Failed means that the server refused the study. Crashed means that the worker died."


def stat(title: str, description: str, unit: str, query: str, red_from: float | None = None) -> Panel:
    return Panel(title, description, unit, {"": query}, True, None if red_from is None else ("green", red_from, "red"))


def rate(metric: str, where: str, by: str = "") -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({metric}{{{where}}}[$__rate_interval]))"


def quantile(share: float, histogram: str, where: str, by: str = "") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', where, f'le, {by}' if by else 'le')})"


def mean(histogram: str, where: str, by: str) -> str:
    return f"{rate(f'{histogram}_sum', where, by)} / {rate(f'{histogram}_count', where, by)}"


def reports(where: str, outcome: str) -> str:
    """In the dashboard's range. Each aggregator judges every report, so they are not added up."""
    counter = f'cipherpool_reports_total{{{where}, outcome="{outcome}"}}'
    return f"max(sum by (server) (increase({counter}[$__range])))"


def steps(where: str) -> list[Panel]:
    return [
        Panel(
            "Mean step time",
            "Time in the worker, without the wait in the queue or the download of the inputs.",
            "s",
            {"{{step}}": mean("cipherpool_step_seconds", where, "step")},
        ),
        Panel(
            "Step time, p99",
            "Estimated from the histogram's buckets.",
            "s",
            {"{{step}}": quantile(0.99, "cipherpool_step_seconds", where, "step")},
        ),
        Panel(
            "Worker time by step",
            "Seconds of work in each second: 1 is one worker that is always busy.",
            "short",
            {"{{server}} {{step}}": rate("cipherpool_step_seconds_sum", where, "server, step")},
        ),
    ]


def traffic(title: str, kinds: str) -> Panel:
    return Panel(
        title,
        "Message bodies that the gateway took in and gave out.",
        "Bps",
        {
            "{{kind}} {{direction}}": rate(
                "cipherpool_message_bytes_total", f'{GATEWAY}, kind=~"{kinds}"', "kind, direction"
            )
        },
    )


def attempts(where: str, description: str) -> Panel:
    queries = {"{{step}} {{outcome}}": rate("cipherpool_steps_total", where, "step, outcome")}
    return Panel("Attempts at steps", description, "ops", queries)


def endings(protocol: str) -> Panel:
    ended = rate("cipherpool_studies_ended_total", f'{GATEWAY}, protocol=~"{protocol}"', "status")
    return Panel("Studies ended", "By how they ended.", "opm", {"{{status}}": f"60 * {ended}"})


def overview() -> Dashboard:
    requests, seconds = "cipherpool_requests_total", "cipherpool_request_seconds"
    sound = rate(requests, f'{GATEWAY}, code!~"error|unavailable"')
    unended = f'cipherpool_studies{{{GATEWAY}, status=~"proposed|collecting|evaluating"}}'
    health = [
        stat("Replicas", "Processes that answer a scrape.", "short", f"count(cipherpool_info{{{CHOSEN}}})"),
        stat(
            "Dependencies down",
            "Databases, Redis and the gateway, counted once for each replica that cannot reach them.",
            "short",
            f"sum(1 - cipherpool_dependency_up{{{CHOSEN}}})",
            red_from=1,
        ),
        stat(
            "Open studies",
            "Proposed, collecting or evaluating. A stored table counts as collecting.",
            "short",
            f"sum(max by (status) ({unended}))",
        ),
        stat(
            "Gateway errors",
            "The share of requests that failed through no fault of the caller.",
            "percentunit",
            f"1 - {sound} / {rate(requests, GATEWAY)}",
            red_from=0.05,
        ),
        Panel(
            "Certificate expires in",
            "The operator's certificate on the members' ports. Empty if the gateway issues its own.",
            "s",
            {"": f"min(cipherpool_certificate_expiry_seconds{{{GATEWAY}}}) - time()"},
            stat=True,
            colours=("red", 14 * 86400, "green"),
        ),
    ]
    load = [
        Panel(
            "Requests",
            "Answered by the gateway, over REST and gRPC.",
            "reqps",
            {"{{operation}}": rate(requests, GATEWAY, "operation")},
        ),
        Panel(
            "Refusals and errors",
            "The codes error and unavailable are the gateway's fault. The others are the caller's.",
            "reqps",
            {"{{code}}": rate(requests, f'{GATEWAY}, code!="ok"', "code")},
        ),
    ]
    latency = [
        Panel(
            "Latency",
            "The gateway's time to answer, less any wait for messages.",
            "s",
            {"p50": quantile(0.5, seconds, GATEWAY), "p99": quantile(0.99, seconds, GATEWAY)},
        ),
        Panel(
            "Latency by operation, p99",
            "Estimated from the histogram's buckets.",
            "s",
            {"{{operation}}": quantile(0.99, seconds, GATEWAY, "operation")},
        ),
    ]
    state = [
        Panel(
            "Studies",
            "In the gateway's database, which keeps those that have ended.",
            "short",
            {"{{status}}": f"max by (status) (cipherpool_studies{{{GATEWAY}}})"},
        ),
        Panel(
            "Server silence",
            "The time since a server called, whoever runs it. Up to 6 seconds is normal.",
            "s",
            {"{{server_role}}": f"max by (server_role) (cipherpool_server_silence_seconds{{{GATEWAY}}})"},
        ),
        Panel(
            "Dependencies",
            "1 if every replica reaches it, and otherwise 0.",
            "short",
            {"{{server}}: {{dependency}}": f"min by (server, dependency) (cipherpool_dependency_up{{{CHOSEN}}})"},
        ),
    ]
    room = [
        Panel(
            "Parked studies",
            "Studies that a server's release cannot open. Its log names them.",
            "short",
            {"{{server}}": f"max by (server) (cipherpool_parked_studies{{{CHOSEN}}})"},
        ),
        Panel(
            "Connections",
            "Open at each replica of the gateway, up to its cap.",
            "short",
            {"{{pod}}": f"max by (pod) (cipherpool_connections{{{GATEWAY}}})"},
        ),
        Panel(
            "Displaced",
            "Connections, bodies and waiting calls that the gateway ended to make room at a cap.",
            "ops",
            {"{{what}}": rate("cipherpool_displaced_total", GATEWAY, "what")},
        ),
    ]
    processes = [
        Panel(
            "CPU",
            "Cores used by the main process. Workers are other processes, and are not counted.",
            "short",
            {"{{pod}}": rate("process_cpu_seconds_total", CHOSEN, "pod")},
        ),
        Panel(
            "Memory",
            "Resident in the main process. Workers are other processes, and are not counted.",
            "bytes",
            {"{{pod}}": f"max by (pod) (process_resident_memory_bytes{{{CHOSEN}}})"},
        ),
        Panel(
            "Replicas by release",
            "Shows an upgrade's progress.",
            "short",
            {"{{server}} {{version}}": f"count by (server, version) (cipherpool_info{{{CHOSEN}}})"},
        ),
    ]
    return Dashboard("Overview", "Health, requests and studies.", [health, load, latency, state, room, processes])


def shares() -> Dashboard:
    turns = f'{SHARES}, step=~"match_keys|lead_shard|follow_shard", outcome="done"'
    flow = [
        traffic("Uploads and results", "values|names|half"),
        traffic("Between the servers", "pairing|shard-turn|turn"),
        Panel(
            "Jobs of joins",
            "Each shard of a join is a few jobs at each server. More replicas or workers finish more of them at once.",
            "ops",
            {"{{server}} {{step}}": rate("cipherpool_steps_total", turns, "server, step")},
        ),
    ]
    outcomes = [attempts(SHARES, _REFUSED), endings("shares")]
    about = "What the default protocol costs the key server and the evaluator."
    return Dashboard("Shares", about, [steps(SHARES), flow, outcomes])


def cryptography() -> Dashboard:
    def step(title: str, description: str, name: str) -> Panel:
        where = f'{{{PREFHE}, step=~"{name}"}}'
        total, count = (f"sum(increase(cipherpool_step_seconds_{part}{where}[$__range]))" for part in ("sum", "count"))
        return stat(title, f"{description} The mean over the dashboard's range.", "s", f"{total} / {count}")

    costs = [
        step("Key generation", "The key server makes a study's keys.", "make_common_key|make_deep_key"),
        step(
            "Evaluation", "The evaluator computes and masks the totals, except under prefhe-aes.", "evaluate_and_mask"
        ),
        step("Decryption", "The key server decrypts the masked totals.", "decrypt_masked|decrypt_round"),
    ]
    flow = [
        traffic(
            "Keys and ciphertexts",
            "common-key|evaluation-key|enrolment|contribution|masked-result|mask|masked-totals|recipient-key|"
            "reencryption-keys?|result",
        ),
        attempts(PREFHE, _REFUSED),
        endings("prefhe.*"),
    ]
    stored = [
        traffic("Stored tables", "piece|query|answer"),
        Panel(
            "Queries to stored tables",
            "A question is cut into several. A failed one was refused, and its table is unchanged.",
            "ops",
            {"{{outcome}}": rate("cipherpool_steps_total", f'{OUTSOURCED}, step="answer_query"', "outcome")},
        ),
    ]
    about = "What PREFHE and stored tables cost the key server and the evaluator."
    return Dashboard("Cryptography", about, [costs, steps(PREFHE), flow, stored])


def queue() -> Dashboard:
    depth, age, outbox = (
        f"max by (server, pool) (cipherpool_{name}{{{COMPUTING}}})"
        for name in ("queue_depth", "queue_age_seconds", "outbox_depth")
    )
    busy = f"sum by (server) (cipherpool_busy_workers{{{COMPUTING}}})"
    now = [
        stat("Jobs waiting", "Due and unclaimed, over the chosen servers.", "short", f"sum({depth})"),
        stat("Longest wait", "How long the oldest job has been due.", "s", f"max({age})", red_from=300),
        stat("Busy workers", "Workers that hold a job.", "short", f"sum({busy})"),
        stat("Messages waiting", "Not yet taken by the gateway.", "short", f"sum({outbox})"),
    ]
    backlog = [
        Panel("Queue depth", "Jobs that are due and unclaimed.", "short", {"{{server}} {{pool}}": depth}),
        Panel("Queue age", "If it keeps rising, add replicas or workers.", "s", {"{{server}} {{pool}}": age}),
        Panel("Outbox depth", "Messages that wait to be sent to the gateway.", "short", {"{{server}}": outbox}),
    ]
    work = [
        Panel("Busy workers by server", "At the moment of each scrape.", "short", {"{{server}}": busy}),
        Panel(
            "Attempts at steps",
            "Postponed and crashed steps are tried again. An overtaken one no longer held its job when it ended.",
            "ops",
            {"{{server}} {{outcome}}": rate("cipherpool_steps_total", CHOSEN, "server, outcome")},
        ),
    ]
    calls = [
        Panel(
            "Calls to the gateway",
            "As the servers see them.",
            "reqps",
            {"{{server}} {{code}}": rate("cipherpool_calls_total", CHOSEN, "server, code")},
        ),
        Panel(
            "Call time, p99",
            "With the network, and without the calls that wait for messages.",
            "s",
            {"{{operation}}": quantile(0.99, "cipherpool_call_seconds", CHOSEN, "operation")},
        ),
    ]
    return Dashboard("Queue", "Whether the computing servers keep up.", [now, backlog, work, calls])


def agents() -> Dashboard:
    def gauge(name: str, function: str = "sum") -> str:
        return f"{function}(cipherpool_agent_{name}{{{CHOSEN}}})"

    def hourly(title: str, description: str, name: str) -> Panel:
        query = "3600 * " + rate(f"cipherpool_agent_{name}_total", CHOSEN, "server, outcome")
        return Panel(title, description, "short", {"{{server}} {{outcome}}": query})

    state = [
        stat("Waiting for a person", "Open studies that an agent has not taken.", "short", gauge("referred")),
        stat(
            "Unreadable", "Studies that are allowed, and whose rows failed.", "short", gauge("unreadable"), red_from=1
        ),
        stat(
            "Budget spent",
            "By the dataset that has spent most.",
            "percentunit",
            gauge("budget_spent_ratio", "max"),
            0.9,
        ),
    ]
    rates = [
        hourly("Decisions in an hour", "An allowed study is contributed to once all have approved.", "decisions"),
        hourly("Notices in an hour", "A notice that fails is tried again each minute.", "notices"),
    ]
    return Dashboard("Agents", "The owners' agents that run in this namespace.", [state, rates])


def prio() -> Dashboard:
    counter, in_range = "cipherpool_reports_total", "in the dashboard's range"
    rejected, judged = (
        rate(counter, f"{CHOSEN}, {outcome}", "server")
        for outcome in ('outcome="rejected"', 'outcome=~"valid|rejected"')
    )
    totals = [
        stat("Stored", f"Reports to open collections, {in_range}.", "short", reports(GATEWAY, "stored")),
        stat("Repeated", f"Reports that the gateway already had, {in_range}.", "short", reports(GATEWAY, "repeated")),
        stat("Valid", f"From devices and from named parties, {in_range}.", "short", reports(CHOSEN, "valid")),
        stat("Rejected", f"Reports that failed a check, {in_range}.", "short", reports(CHOSEN, "rejected")),
    ]
    flow = [
        Panel(
            "Intake",
            "Reports to open collections. Named parties' reports are not counted here.",
            "ops",
            {"{{outcome}}": rate(counter, GATEWAY, "outcome")},
        ),
        Panel(
            "Verdicts",
            "Each aggregator judges every report, so their lines should agree.",
            "ops",
            {"{{server}} {{outcome}}": rate(counter, COMPUTING, "server, outcome")},
        ),
        Panel(
            "Share rejected",
            "An honest, working client's report is never rejected.",
            "percentunit",
            {"{{server}}": f"{rejected} / {judged}"},
        ),
    ]
    submit = f'{GATEWAY}, operation="Submit"'
    gateway = [
        Panel(
            "Submission latency",
            "The gateway's time to store one request's reports.",
            "s",
            {f"p{100 * share:.0f}": quantile(share, "cipherpool_request_seconds", submit) for share in (0.5, 0.99)},
        ),
        traffic("Shares and proofs", "reports|queries|responses|tally|aggregate-share"),
        endings("prio"),
    ]
    return Dashboard("Prio", "Reports, from intake to verdict.", [totals, flow, steps(PRIO), gateway])


def unlynx() -> Dashboard:
    flow = [
        traffic("Ciphertexts and proofs", "aggregator-key|verdict|shuffled|blinded|opened|switched"),
        attempts(UNLYNX, "Failed means that an aggregator caught a cheat, or that too few parties' proofs held."),
        endings("unlynx"),
    ]
    return Dashboard("UnLynx", "What proving and checking cost the aggregators.", [steps(UNLYNX), flow])


def files() -> dict[str, str]:
    return {
        f"{make.__name__}.json": render(make.__name__, make())
        for make in (overview, shares, cryptography, queue, agents, prio, unlynx)
    }


if __name__ == "__main__":
    for file, text in files().items():
        (FOLDER / file).write_text(text)
