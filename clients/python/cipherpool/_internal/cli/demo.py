"""`cipherpool demo`: a rehearsal of a bundled example, explained step by step."""

import itertools
import textwrap
from collections import defaultdict
from pathlib import Path

import cipherpool
from cipherpool._internal.local.rehearsal import rehearse
from cipherpool._internal.studies.state import Event, StudyState
from cipherpool_core.crypto.identity import MEMBER
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.text import counted, listing, size

EXAMPLES = Path(cipherpool.__file__).parent / "examples"


def show() -> None:
    folder = EXAMPLES / "clinics"
    study = cipherpool.load_study(folder / "study.yaml")
    print(f"Three clinics ask one question over their synthetic patients, in {folder}\n")
    print(f"{cipherpool.explain(study)}\n\nStep by step", flush=True)
    numbers = itertools.count(1)
    data = {party: folder / f"{party}.csv" for party in study.parties}
    result, state = rehearse(study, data, {}, None, lambda line: print(f"  {next(numbers):>2}. {line}", flush=True))
    print("\nWhat each server could see, from the study's signed log")
    for line in _seen(state):
        print(textwrap.fill(line, 100, initial_indent="  - ", subsequent_indent="    "))
    print(f"\nThe answer\n\n{result}")


def _seen(state: StudyState) -> list[str]:
    servers = [card for card in state.cards if card.role != MEMBER]
    lines = [f"Every server: the study, and the sender, reader and size of its {len(state.events)} messages."]
    for card in servers:
        kinds: dict[str, list[Event]] = defaultdict(list)
        for event in state.events:
            if card.name in event.readers and len(event.readers) < len(state.cards):
                kinds[event.reveals].append(event)
        if card.role == GATEWAY:
            lines.append(f"{card.name}: nothing else but public keys. The rest is sealed to others.")
        for reveals, events in kinds.items():
            senders = listing(dict.fromkeys(event.sender for event in events))
            total = size(sum(event.size for event in events))
            lines.append(f"{card.name}: {reveals} ({counted(len(events), 'message')} from {senders}, {total}).")
    return lines
