"""A whole study on one machine: real servers, and every member played through the real client."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from cipherpool._internal.client import Client
from cipherpool._internal.local.launcher import Launcher
from cipherpool._internal.local.stack import holder_servers, temporary_stack
from cipherpool._internal.offline import MappingLike, OnProgress, OwnTables, StudyLike, load_study, read_rows
from cipherpool._internal.results.analyses import Results, chosen
from cipherpool._internal.results.result import Result
from cipherpool._internal.studies import fitting
from cipherpool._internal.studies.device import Device
from cipherpool._internal.studies.state import StudyState
from cipherpool_core.crypto.attestation import SIMULATED
from cipherpool_core.errors import DataError, InputError, StudyError, UnavailableError
from cipherpool_core.protocols import QUERY_PROTOCOLS
from cipherpool_core.registry import admit, declared_servers, protocol_of
from cipherpool_core.runtime.extensions.custody import Custodians
from cipherpool_core.runtime.extensions.enclave import Enclave
from cipherpool_core.runtime.lifecycles.iterated import Iterated
from cipherpool_core.runtime.lifecycles.questions import Questions
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.windowed import Windowed
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import HOLDER
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.subjects.table.messages import storage_of
from cipherpool_core.text import counted, listing, size, suggestion

if TYPE_CHECKING:
    from cipherpool._internal.readers import Data


_PATIENCE = 3600.0


def run(
    study: StudyLike,
    data: "Mapping[str, Data]",
    *,
    mappings: "Mapping[str, MappingLike] | None" = None,
    progress: OnProgress | None = None,
    aggregators: int | None = None,
    simulate_enclave: bool = False,
) -> Result:
    """Rehearses a study, with a file or data frame for each party, and leaves nothing behind.

    For a party that holds several tables, a key of `data` and of `mappings` is "PARTY.TABLE".
    """
    loaded = load_study(study)
    name = chosen(loaded, None, "Rehearse it with run_analyses().") if loaded.analyses else ""
    found, _ = rehearse(loaded, data, mappings or {}, progress, lambda line: None, aggregators, simulate_enclave)
    return found[name] if isinstance(found, Results) else found


def run_analyses(
    study: StudyLike,
    data: "Mapping[str, Data]",
    *,
    mappings: "Mapping[str, MappingLike] | None" = None,
    progress: OnProgress | None = None,
) -> Results:
    """Rehearses a study that has analyses, as `run` does one that has a query."""
    if not (loaded := load_study(study)).analyses:
        raise InputError("This study has a query, and no analyses.", "Rehearse it with run().")
    return cast(Results, rehearse(loaded, data, mappings or {}, progress, lambda line: None)[0])


def rehearse(
    study: Study,
    data: "Mapping[str, Data]",
    mappings: "Mapping[str, MappingLike]",
    progress: OnProgress | None,
    narrate: Callable[[str], None],
    aggregators: int | None = None,
    simulate_enclave: bool = False,
    launcher: Launcher | None = None,
) -> tuple[Result | Results, StudyState]:
    # The rehearsal's servers have keys of their own, and it may be held after the deadline.
    study = study.changed({"deadline": None, **{f"servers.{name}.fingerprint": None for name in study.servers}})
    declared = Terms(study, protocol_of(study), tuple(declared_servers(study)))
    if (rounds := having(declared, Rounds)) and rounds.count > 1:
        narrate("A rehearsal plays only the first round.")
        study = study.changed({"rounds": 1})
    study = _simulated(study, having(declared, Enclave) is not None, simulate_enclave, narrate)
    servers = declared_servers(study, aggregators)
    terms = admit(study, [holder_servers([x.name])[0] if x.role == HOLDER and not x.operator else x for x in servers])
    given, settings = _by_party(terms, data), _by_party(terms, mappings)
    _check_parties(terms, given, settings)
    with temporary_stack(terms.servers, simulate_enclave, launcher) as stack:
        stack.common["child_workers"] = _check_machine(terms)  # Only OpenFHE needs a process apart.
        tables = _read_tables(terms, given, settings, progress, narrate)
        stack.connect()
        narrate(f"Started {listing(stack.roles)}, each as its own process with its own database and key.")
        members = stack.enrol([*dict.fromkeys([*study.members, *stack.custodians])])
        narrate(f"{listing(members, most=10)} logged in with Schnorr proofs, and confirmed the fingerprints.")
        proposer = members[study.recipients[0]]
        if not terms.is_query:
            return _store_and_ask(terms, proposer, tables[proposer.name], progress, narrate)
        study_id = proposer.propose(study)
        for name in study.members:
            members[name].approve(study_id)
        narrate(f"{proposer.name} proposed the study as {study_id[:12]}, and everyone signed it.")
        staying = []
        for party in given:
            if having(terms, Windowed):
                with Device(stack.urls["grpc"], members[party].submission_token(study_id)) as device:
                    sent = device.submit(tables.pop(party), progress=progress)
                narrate(f"{party}'s rows were sent with the submission token, as {counted(sent, 'report')}.")
                continue
            contribute = partial(members[party].contribute, study_id, tables.pop(party))
            if having(terms, Iterated):
                staying.append(_stay(contribute, progress))
            else:
                contribute(progress=progress)
            narrate(f"{party} encrypted its contribution on its own side, and sent it.")
        if having(terms, Questions):
            proposer.ask(study_id)
        proposer.close(study_id)
        if custodians := having(terms, Custodians):
            for name in (deciding := stack.custodians[: custodians.custody.threshold]):
                members[name].approve_release(study_id)
            narrate(f"{listing(deciding)} approved the release, and their holders returned shares of the key.")
        for party_is_done in as_completed(staying):
            party_is_done.result()
        if staying:
            narrate("The parties fitted the models in rounds, which opened only sums over all of them.")
        if study.analyses:
            result: Result | Results = proposer.analyses(study_id, wait=_PATIENCE)
        else:
            result = proposer.result(study_id, wait=_PATIENCE, progress=progress)
        narrate(f"The servers released the answer to {listing(study.recipients, most=10)}, and destroyed their keys.")
        return result, proposer.show(study_id)


def _stay(contribute: Callable[..., object], progress: OnProgress | None) -> "Future[object]":
    """Runs a party in a thread of its own, and returns once it has uploaded. Ctrl-C need not wait for that thread."""
    done, uploaded = Future[object](), threading.Event()

    def report(stage: str, fraction: float) -> None:
        if stage == fitting.WAITING:
            uploaded.set()
        elif progress:
            progress(stage, fraction)

    def take_part() -> None:
        try:
            done.set_result(contribute(progress=report))
        except Exception as error:
            done.set_exception(error)
        uploaded.set()

    threading.Thread(target=take_part, daemon=True).start()
    uploaded.wait()
    if done.done():
        done.result()
    return done


def _simulated(study: Study, needed: bool, wanted: bool, narrate: Callable[[str], None]) -> Study:
    if needed != wanted:
        if wanted:
            raise InputError(f"The protocol {study.protocol} has no enclave to simulate.")
        raise InputError(
            "A rehearsal has no SGX enclave, so the key server could give no attestation.",
            "Add --simulate-enclave to try the protocol without one.",
        )
    if not wanted:
        return study
    narrate(SIMULATED)
    admit(study)
    return study.changed({"enclave": {"simulated": True}})


def _store_and_ask(
    terms: Terms, owner: Client, data: "Data", progress: OnProgress | None, narrate: Callable[[str], None]
) -> tuple[Result, StudyState]:
    name, bits = terms.plan.table, storage_of(terms).max_bits
    owner.tables.put(name, data, terms.study, max_bits=bits, progress=progress)
    (table,) = owner.tables.list()
    narrate(f"{owner.name} encrypted its table under its own key, and stored it as {size(table.stored_bytes)}.")
    result = owner.tables.query(terms.study.query, progress=progress)
    narrate(f"The evaluator worked on it unread, and {owner.name} decrypted the answer.")
    return result, owner.show(table.id)


def _by_party(terms: Terms, named: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers the entries named PARTY.TABLE into a dict for each party. A party's own name may have a dot too."""
    parties, found = terms.study.parties, dict[str, Any]()
    for name, value in named.items():
        party = max((x for x in parties if f"{name}.".startswith(f"{x}.")), key=len, default=name)
        if party == name:
            found[name] = value
        elif party in named:
            raise InputError(
                f"{party} is named both alone and with a table.", "Name each of its tables as PARTY.TABLE."
            )
        else:
            found.setdefault(party, {})[name.removeprefix(f"{party}.")] = value
    return found


def _check_parties(terms: Terms, data: Mapping[str, object], mappings: Mapping[str, object]) -> None:
    study = terms.study
    for name in (*data, *mappings):
        if name not in study.parties:
            raise InputError(f"{name} is not a party of this study.", suggestion(name, study.parties))
    if len(data) < study.quorum and not having(terms, Windowed):
        absent = [party for party in study.parties if party not in data]
        raise InputError(f"There is no data for {listing(absent)}.", f"Add --data {absent[0]}=FILE.")


def _check_machine(terms: Terms) -> bool:
    """Loads the library that the protocol needs, and returns whether it needs one.

    Raises `UnavailableError` if this machine lacks it, because the local servers would wait for ever.
    """
    try:
        return terms.protocol.check_party() is not None
    except UnavailableError as error:
        options = []
        for protocol in QUERY_PROTOCOLS:
            with contextlib.suppress(StudyError, UnavailableError):
                protocol.check_party()
                admit(terms.study.changed({"protocol": protocol.name}))
                options.append(f"--protocol {protocol.name}")
        way = f"To run this study here, add {listing(options, 'or')}." if options else "No other protocol takes it."
        raise UnavailableError(
            f"The protocol {terms.protocol.name} cannot run on this machine. {error.message}", f"{error.hint}\n{way}"
        ) from None


def _read_tables(
    terms: Terms,
    data: Mapping[str, OwnTables],
    mappings: Mapping[str, MappingLike],
    progress: OnProgress | None,
    narrate: Callable[[str], None],
) -> "dict[str, Data]":
    """Reads each table once, while the servers start, and finds every party's problems in one go."""
    problems, tables = [], {}
    for party, source in data.items():
        try:
            tables[party] = read_rows(terms, party, source, mappings.get(party), progress)
            narrate(f"{party} checked its table: {tables[party].report}")
        except DataError as error:
            problems.append(error)
    if problems:
        raise problems[0] if len(problems) == 1 else DataError("\n\n".join(map(str, problems)))
    return cast("dict[str, Data]", tables)  # Each client passes its table to `read_rows`, which accepts a `ReadTable`.
