"""Runs one target under atheris. It goes on after a fault, and saves one input for each place that fails."""

import random
import re
import sys
import traceback
from pathlib import Path

import atheris

from fuzz.limits import options

_TOKEN = re.compile(rb"\w+|\s+|.", re.DOTALL)


def fuzz(name: str, seconds: int, folder: Path) -> None:
    """Does not return: libFuzzer ends the process."""
    hooks = atheris.instrument_imports(include=["cipherpool", "cipherpool_core"], enable_loader_override=False)
    # Where atheris 2.3 traces comparisons it changes what some give, and the workbook reader refuses a good file.
    hooks._trace_dataflow = False
    with hooks:
        from fuzz.targets import load

        target = load(name)
        for seed in target.seeds:  # The product imports some of its modules only when it needs them.
            target.read(seed)
    (corpus := folder / "corpus" / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = target.words.encode().split()
    words += sorted({word for seed in target.seeds for word in _TOKEN.findall(seed)})

    def attempt(data: bytes) -> None:
        try:
            target.accepts(data)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in Rust is not an Exception.
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            saved = folder / "findings" / f"{name}-{type(error).__name__}-{Path(ours.filename).stem}-{ours.lineno}"
            if not saved.exists():
                saved.write_bytes(data)
                traceback.print_exc()

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        """Changes to single bytes seldom leave text that parses, so most changes are to whole tokens."""
        chance, tokens = random.Random(seed), _TOKEN.findall(data)
        if not (target.words and tokens) or chance.random() < 0.3:
            return bytes(atheris.Mutate(data, most))
        at, other = chance.randrange(len(tokens)), _TOKEN.findall(chance.choice(target.seeds))
        start, word = chance.randrange(len(other) or 1), chance.choice(words)
        new = chance.choice([[word], [word], [b" ", word, b" "], other[start : start + chance.randrange(12)]])
        tokens[at : at + chance.choice([0, 1, 1, 1, len(new)])] = new
        return b"".join(tokens)[:most]

    atheris.Setup([sys.argv[0], str(corpus), *options(name, seconds, folder)], attempt, custom_mutator=mutate)
    atheris.Fuzz()
