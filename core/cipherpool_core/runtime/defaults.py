"""A key that a signed study leaves out means what it meant in release 0.1.0, whatever today's default is.

So a default that has changed since then is written into a study when it is signed, and the first meaning is written
in when an older study is loaded.
"""

from collections.abc import Mapping
from typing import Any

from cipherpool_core.runtime.subject import Query
from cipherpool_core.runtime.terms import ProtocolSpec
from cipherpool_core.study import Study
from cipherpool_core.study.document import Path

_FIRST_PROTOCOL = "prefhe"


def protocol_in(data: Mapping[str, Any]) -> str:
    """Returns the name of a signed study's protocol."""
    return str(data.get("protocol", _FIRST_PROTOCOL))


def _implied(study: Study) -> dict[Path, object]:
    """Returns the implied value of each key that all protocols share, for a signed study that leaves it out."""
    return {("protocol",): _FIRST_PROTOCOL, **{("tables", name, "max_rows"): 1_000_000 for name in study.tables}}


def _at(data: Any, path: Path) -> Any:
    for key in path:
        data = (data or {}).get(key)
    return data


def _spelled_out(study: Study, protocol: ProtocolSpec, signing: bool) -> Study:
    def settle(implied: Mapping[Path, object], defaulted: dict[str, Any]) -> Study:
        given = study.to_data()
        differing = (path for path in implied if _at(given, path) is None and _at(defaulted, path) != implied[path])
        changes = {path: _at(defaulted, path) if signing else implied[path] for path in differing}
        return study.changed(changes) if changes else study

    study = settle(_implied(study), study.model_dump(mode="json"))
    return settle(protocol.implied(study), study.options(protocol.options).model_dump(mode="json"))


def _first_privacy(study: Study) -> dict[str, object]:
    """Returns the settings that release 0.1.0 had no keys for: recipients opened every total, and were trusted."""
    return {"reveal": "totals", **({"trust": list(study.insiders)} if len(study.tables) > 1 and study.insiders else {})}


def _signed_privacy(study: Study) -> dict[str, object]:
    """Leaves out the settings that a reader will imply, so that release 0.1.0 can take part in such a study."""
    if study.reveal != "totals" or "min_group" in study.privacy:
        return study.privacy | {"reveal": study.reveal}
    first = _first_privacy(study)
    given = {key: value for key, value in study.privacy.items() if key != "reveal"}
    trusted = given.pop("trust", [])
    if "trust" not in first or set(trusted) == set(study.insiders):
        return given
    return study.privacy | {"reveal": "totals"}


def to_sign(study: Study, protocol: ProtocolSpec) -> dict[str, Any]:
    data = _spelled_out(study, protocol, signing=True).to_data()
    if isinstance(protocol.subject, Query):
        for path, value in protocol.implied(study).items():  # Release 0.1.0 may not know the key, or that value.
            if _at(data, path) == value and len(path) == 1:
                del data[str(path[0])]
        data.pop("privacy", None)
        data |= {"privacy": privacy} if (privacy := _signed_privacy(study)) else {}
    return protocol.subject.written(data)


def as_signed(data: dict[str, Any], protocol: ProtocolSpec) -> Study:
    study = _spelled_out(protocol.subject.form.from_data(protocol.subject.read(data)), protocol, signing=False)
    if not isinstance(protocol.subject, Query) or study.reveal == "totals" or "reveal" in study.privacy:
        return study
    study = study.changed({"privacy": _first_privacy(study) | study.privacy})
    return study.with_first_minimum() if "min_group" in study.privacy else study
