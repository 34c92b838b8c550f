"""What a study changes from the one that it repeats."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import listing


def _shown(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
        return f"[{', '.join(map(str, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else str(value).strip()


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}".lstrip("."), old.get(key), new.get(key))
    elif old is None or new is None:
        yield f"{path} is new: {_shown(new)}" if old is None else f"{path} is gone. It was {_shown(old)}"
    elif isinstance(old, list) and isinstance(new, list) and len(old) + len(new) > 20:
        before, after = dict.fromkeys(map(str, old)), dict.fromkeys(map(str, new))
        moves = {"gains": [x for x in after if x not in before], "loses": [x for x in before if x not in after]}
        moved = [f"{verb} {listing(items)}" for verb, items in moves.items() if items]
        yield f"{path} {', and '.join(moved) or 'has another order'}"
    elif "\n" in _shown(old) + _shown(new):
        lines = difflib.unified_diff(_shown(old).splitlines(), _shown(new).splitlines(), lineterm="", n=0)
        changed = [f"{'now' if x[0] == '+' else 'was'}: {x[1:]}" for x in list(lines)[2:] if not x.startswith("@@")]
        yield "\n".join([f"{path} differs in these lines:", *changed]) if changed else f"{path} differs in its spacing"
    else:
        yield f"{path} was {_shown(old)}, and is now {_shown(new)}"


def _terms(scope: Scope) -> dict[str, Any]:
    """Returns the study with the defaults filled in that decide what it reveals, and who takes part in it."""
    study = scope.study
    effective = {"protocol": study.protocol, "recipients": list(study.recipients), "proposer": scope.proposer}
    keys = {name: card.fingerprint for name, card in scope.cards.items()}
    return study.to_data() | effective | {"privacy": study.privacy | {"reveal": study.reveal}, "fingerprints": keys}


def changes(earlier: Scope, later: Scope) -> list[str]:
    """Returns a line for each difference, or one that says that there is none."""
    found = list(_differences("", _terms(earlier), _terms(later)))
    if not found and earlier.manifest.plan != later.manifest.plan:
        return [f"The text is the same, but release {later.manifest.release} works out other totals for it."]
    return found or ["Nothing: it has the same terms, and the same participants with the same keys."]
