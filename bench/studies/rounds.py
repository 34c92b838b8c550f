"""Table 1 of the PREFHE paper: each variant's rounds, as the longest chain of messages that wait for each other."""

from collections.abc import Collection
from typing import Any

from cipherpool import Result
from cipherpool._internal.local.rehearsal import rehearse
from cipherpool_core.registry import admit
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.step import Step
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.text import size
from harness.report import Row, report

PARTIES = ("north", "south", "west")
ROWS = 3
SIMULATED = {"protocol": "prefhe-sgx", "enclave": {"simulated": True}}


def study(**options: Any) -> Study:
    table = {"max_rows": 100, "columns": {"x": {"type": "integer", "min": 0, "max": 1000}}}
    query = "SELECT COUNT(*), SUM(x) FROM t"
    return Study.from_data({"name": "bench", "parties": PARTIES, "tables": {"t": table}, "query": query, **options})


def longest_chain(terms: Terms, sent: Collection[str]) -> list[str]:
    """Among these kinds of message. One waits for another if its step reads that, or the state of a step that did."""
    used = {step.name: step for step in Protocol.of(terms).steps if step.used(terms)}

    def leading_to(step: Step) -> list[str]:
        chains = [leading_to(used[before.name]) for before in step.after if before.name in used]
        chains += [ending_in(kind.name) for kind in step.needs if kind not in step.emits and kind.used(terms)]
        return max(chains, key=len, default=[])

    def ending_in(name: str) -> list[str]:
        makers = (step for step in used.values() if any(kind.name == name for kind in step.emits))
        return max(([*leading_to(step), *[name] * (name in sent)] for step in makers), key=len, default=[])

    return max(map(ending_in, sorted(sent)), key=len)


def row(options: dict[str, Any], paper: int, run: bool = True) -> Row:
    asked = study(**options)
    terms = admit(asked)
    if run:
        data = {party: [{"x": at}] * ROWS for at, party in enumerate(PARTIES)}
        result, state = rehearse(asked, data, {}, None, lambda line: None, simulate_enclave="enclave" in options)
        assert isinstance(result, Result)
        assert result.rows == ((ROWS * len(PARTIES), ROWS * sum(range(len(PARTIES)))),)
        sent = {event.kind for event in state.events if set(event.readers) != {event.sender}}
        upload = size(sum(event.size for event in state.events if event.sender == PARTIES[0]))
        to_it = (event for event in state.events if PARTIES[0] in event.readers and event.sender != PARTIES[0])
        download = size(sum(event.size for event in to_it))
    else:
        sent = {kind.name for step in Protocol.of(terms).steps for kind in step.emits if kind.used(terms)}
        upload = download = "not run"
    chain = longest_chain(terms, sent)
    label = ", ".join(f"`{key}: {value}`" for key, value in options.items() if key not in ("protocol", "enclave"))
    return f"`{asked.protocol}`", label, len(chain), paper, " → ".join(chain), upload, download


def main() -> None:
    rows = [
        row({"release": "reencrypt"}, 4),
        row({"release": "masked"}, 4),
        row({"protocol": "prefhe-aes", "release": "reencrypt"}, 4, run=False),
        row({"protocol": "prefhe-aes", "release": "masked"}, 4, run=False),
        row({**SIMULATED, "release": "reencrypt"}, 3),
        row({**SIMULATED, "release": "masked"}, 3),
    ]
    report("rounds", ("Protocol", "With", "Rounds", "The paper", "The chain", "A party sends", "Is sent"), rows)
