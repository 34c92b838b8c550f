"""What releases have signed stays what it was. A failure here means that stored studies would be parked.

Do not rewrite a release's pins. Keep the old behaviour for the studies that it signed: see docs/architecture.md.
"""

import json
import re
import zlib

import msgpack
import pytest

from cipherpool import load_study
from cipherpool_core.errors import StudyError
from cipherpool_core.explain.study import explain
from cipherpool_core.plan import serial
from cipherpool_core.protocols.shares.analyses import ANALYSES
from cipherpool_core.registry import PROTOCOLS, admit
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.extensions.custody import CustodyState
from cipherpool_core.runtime.lifecycles.questions import QuestionsState
from cipherpool_core.runtime.lifecycles.rounds import RoundsState
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from oracle.products import joined_case
from oracle.studies import cases
from support.manual import ROOT
from support.released import FIXTURES, SPREAD, digests
from support.released import study as study_data

PINS = {path.stem: json.loads(path.read_text()) for path in FIXTURES.glob("*.json")}


def reloaded(terms):
    return Terms(
        terms.study, terms.protocol, terms.servers, stored_plan=terms.plan_text and zlib.compress(terms.plan_text)
    )


@pytest.mark.parametrize("name", SPREAD)
def test_each_release_is_followed(name):
    assert name in PINS[RELEASE]
    assert name in PINS["0.1.0"] or SPREAD[name]["protocol"] == "shares"
    today = digests(SPREAD[name])
    for release, pins in PINS.items():
        assert pins.get(name, {}).items() <= today.items(), release


@pytest.mark.parametrize("name", SPREAD)
def test_a_stored_plan_gives_the_same_terms(name):
    terms = admit(Study.from_data(SPREAD[name]))
    assert reloaded(terms).digest == terms.digest
    assert reloaded(terms).plan.digest == terms.plan.digest
    assert explain(reloaded(terms)) == explain(terms)


def test_random_plans_come_back_as_they_were_stored():
    checked = 0
    for case in [*cases(19, 12), *cases(19, 8, joined_case)]:
        try:
            terms = admit(Study.from_data(case.study))
        except StudyError:
            continue
        plan = reloaded(terms).plan
        assert serial.dump(plan) == terms.plan_text
        assert (plan.digest, plan.outputs, plan.circuit) == (terms.plan.digest, terms.plan.outputs, terms.plan.circuit)
        checked += 1
    assert checked > 15


def test_stored_analyses_give_the_terms_that_were_signed():
    terms = admit(load_study(ROOT / "examples/trial/study.yaml"))
    assert serial.dump(reloaded(terms).analyses) == terms.plan_text
    assert explain(reloaded(terms)) == explain(terms)
    assert reloaded(terms).digest == terms.digest


@pytest.mark.parametrize("protocol", [*PROTOCOLS.values(), ANALYSES], ids=[*PROTOCOLS, "analyses"])
def test_each_default_of_a_protocol_has_a_fixed_meaning_in_a_signed_study(protocol):
    study = Study.from_data(study_data(**({"records": True} if protocol.name == "unlynx" else {})))
    fields = protocol.options.model_fields
    defaulted = {name for name, field in fields.items() if not field.is_required() and field.default not in (None, ())}
    assert defaulted == {path[0] for path in protocol.implied(study)}


@pytest.mark.parametrize("name", ["pyproject.toml", "deploy/helm/cipherpool/Chart.yaml", "CHANGELOG.md"])
def test_the_release_has_one_number(name):
    assert re.search(r'(?m)^(?:version = "|appVersion: |## )([0-9.]+)', (ROOT / name).read_text())[1] == RELEASE


def test_the_names_that_servers_store_are_those_of_the_first_release():
    """A step's name keys its jobs and wraps its state, and a record is stored under its fields' names."""
    for name, stored in json.loads((FIXTURES.parent / "names.json").read_text()).items():
        protocol = PROTOCOLS[name]
        assert {step.name for step in protocol.steps} >= set(stored["steps"])
        fields = {kind.name: set(kind.body.model_fields) for kind in protocol.kinds}
        assert [kind for kind, own in stored["kinds"].items() if not fields[kind] >= set(own)] == []


def test_the_progress_that_the_first_release_stored_is_read_whole():
    parts = {RoundsState: {"closed": (b"r",)}, QuestionsState: {"asked": 2, "question": b"q", "consents": ("a",)}}
    parts[CustodyState] = {"digests": {"a": b"d"}, "cleared": ("h1",), "lost": ("h2",)}
    stored = {"status": "collecting", "round": 1, **{key: x for part in parts.values() for key, x in part.items()}}
    progress = Progress.unpack(Progress.unpack(msgpack.packb((1, stored))).pack())
    assert {form: form.of(progress).model_dump() for form in parts} == parts
