"""UnLynx's range proofs beside their peers, and Tables 2 and 3 of the report on Prio and UnLynx. All on one core."""

import random
import statistics
import subprocess
from functools import partial
from typing import NamedTuple

from bench.measure import example, medians, on_one_core
from cipherpool_core._native import ElGamal
from harness.report import figure, report, verdict

HERE = b"bench"
WIDE = 2**64 - 1
ADDENDS = 10
PAPER_PROVE = {6: 19.41, 10: 31.75, 20: 59.27}  # Milliseconds for one signer, by digits.
PAPER_VERIFY = {6: 25.02, 10: 39.16, 20: 81.18}
PAPER_BYTES = {  # By signers, and then digits.
    1: {6: 560, 10: 880, 20: 1680},
    3: {6: 1520, 10: 2480, 20: 4880},
    5: {6: 2480, 10: 4080, 20: 8080},
    10: {6: 4880, 10: 8080, 20: 16080},
}
PAPER_ADD_AND_SWITCH = {3: (4.67, 19.34), 5: (8.43, 37.97), 10: (31.38, 97.28)}


class Claim:
    """Random values from 0 to each of `highs`, encrypted."""

    def __init__(self, pairing: bool, highs: list[int], signers: int = 1) -> None:
        self.group = group = ElGamal(pairing)
        key = group.check_key(group.key_pair(HERE)[1], HERE)
        assert key is not None
        values = [random.randint(0, high) for high in highs]
        sent, coins = group.encrypt(key, values)
        self._statement = (key, sent, [(0, high) for high in highs], [group.sign_digits() for _ in range(signers)])
        self._witness = (values, coins)
        self.proof = b""

    def prove(self) -> None:
        self.proof = self.group.prove_ranges(self._statement, self._witness, HERE)

    def verify(self) -> None:
        assert self.group.check_ranges(self._statement, self.proof, HERE)


class Race(NamedTuple):
    """Median seconds."""

    prove: float
    verify: float
    peer_prove: float
    peer_verify: float
    peer_set_up: float


def race(peer: "subprocess.Popen[str]", name: str, count: int, rounds: int) -> Race:
    """The two take turns, after one round of warming up. The peer times itself, so the pipe does not count."""
    assert peer.stdin
    assert peer.stdout
    claim, samples = Claim(name == "printed", [WIDE] * count), []
    for _ in range(rounds + 1):
        ours = medians(claim.prove, claim.verify, rounds=1, warm=False)
        print(name, count, file=peer.stdin, flush=True)
        samples.append((*ours, *map(float, peer.stdout.readline().split())))
    return Race(*map(statistics.median, zip(*samples[1:], strict=True)))


def ms(*seconds: float) -> str:
    return " / ".join(figure(x * 1e3) for x in seconds)


def beside_peers(program: str) -> None:
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        one = race(peer, "printed", 1, 31)
        batches = {count: race(peer, "bulletproofs", count, rounds) for count, rounds in ((8, 15), (64, 7), (512, 3))}
    prove, peer_prove, verify, peer_verify = (
        f"{ms(x)} ms" for x in (one.prove, one.peer_prove, one.verify, one.peer_verify)
    )
    report(
        "ranges/pairing",
        ("Step", "Cipherpool", "As printed", "Times faster", "Target"),
        [
            ("Prove", prove, peer_prove, figure(one.peer_prove / one.prove), ""),
            ("Verify", verify, peer_verify, *verdict(one.peer_verify / one.verify, 5, at_least=True)),
        ],
    )
    report(
        "ranges/bulletproofs",
        ("Values", "Prove", "Ratio", "Target", "Verify", "Ratio", "Target", "Generators"),
        [
            (
                count,
                ms(x.prove, x.peer_prove),
                *verdict(x.prove / x.peer_prove, 1.3),
                ms(x.verify, x.peer_verify),
                *verdict(x.verify / x.peer_verify, 1.3),
                ms(x.peer_set_up),
            )
            for count, x in batches.items()
        ],
    )


def digit_row(signers: int, digits: int) -> tuple[object, ...]:
    """A range has at most 16 digits, so 20 are two values of 10."""
    claim = Claim(True, [16**digits - 1] if digits <= 16 else [16 ** (digits // 2) - 1] * 2, signers)
    prove, verify = medians(claim.prove, claim.verify)
    return (
        signers,
        digits,
        f"{prove * 1e3:.1f} ({PAPER_PROVE[digits] * signers:.1f})",
        f"{verify * 1e3:.1f} ({PAPER_VERIFY[digits]:.1f})",
        f"{len(claim.proof):,} ({PAPER_BYTES[signers][digits]:,})",
    )


def authority_row(servers: int) -> tuple[object, ...]:
    """The work of all the servers together. The key switch includes each one's proof, and one check of it."""
    group, size = ElGamal(True), 2 * ElGamal(True).point_bytes
    *pairs, (own_secret, own_key) = (
        (secret, published[: group.point_bytes]) for secret, published in map(group.key_pair, [HERE] * (servers + 1))
    )
    key = group.add([public for _, public in pairs], 1)
    sent = [group.encrypt(key, [value])[0] for value in range(ADDENDS)]

    def add() -> bytes:
        return group.add([group.add(sent[at::servers], 2) for at in range(servers)], 2)

    def switch() -> bytes:
        made = [group.switch(secret, own_key, total, HERE) for secret, _ in pairs]
        for (_, public), own in zip(pairs, made, strict=True):
            assert group.check_switched(public, own_key, total, own, HERE)
        return group.add([own[:size] for own in made], 2)

    total = add()
    assert group.open(total, switch(), own_secret) == group.multiples([sum(range(ADDENDS))])
    times = zip(medians(add, switch), PAPER_ADD_AND_SWITCH[servers], strict=True)
    return servers, *(f"{ours * 1e3:.1f} ({paper:.1f})" for ours, paper in times)


def measure(program: str) -> None:
    beside_peers(program)
    rows = [digit_row(signers, digits) for signers, sizes in PAPER_BYTES.items() for digits in sizes]
    report("ranges/digits", ("Signers", "Digits", "Prove, ms", "Verify, ms", "Bytes"), rows)
    rows = [authority_row(servers) for servers in PAPER_ADD_AND_SWITCH]
    report("ranges/authority", ("Servers", "Aggregation, ms", "Key switch, ms"), rows)
    group = ElGamal(True)
    published = group.sign_digits()
    assert group.check_signer(published)
    row = (f"{ms(*medians(group.sign_digits))} ms", f"{len(published):,}")
    report("ranges/signatures", ("A server signs the 16 digits in", "Bytes that it publishes"), [row])


def main() -> None:
    on_one_core(partial(measure, str(example("bare_ranges"))))
