"""Table 1 of the report on Prio and UnLynx, for both proofs: one number's cost, with no network or sealing."""

import os

from bench.measure import medians
from cipherpool_core._native import Prio
from cipherpool_core.protocols.prio.validity import Range
from harness.report import report

REPORTS = 500
PAPER = {  # Milliseconds to prove and to verify, by servers and bits.
    3: {6: (0.401, 8.07), 32: (1.83, 11.95), 64: (3.45, 19.57)},
    5: {6: (0.563, 20.19), 32: (2.11, 35.95), 64: (3.329, 46.80)},
    10: {6: (0.863, 67.85), 32: (2.67, 85.72), 64: (4.3, 115.1)},
}


def measure(proof: str, servers: int, bits: int) -> tuple[str, ...]:
    prio, everyone = Prio(proof, servers, [Range([1 << bit for bit in range(bits)])], [], b"bench"), range(servers)
    numbers = [int.from_bytes(os.urandom(8), "little") >> (64 - bits) for _ in range(REPORTS)]
    rows, key = b"".join(number.to_bytes(8, "little") for number in numbers), os.urandom(32)
    nonces = [os.urandom(16) for _ in numbers]

    def prove() -> list[list[bytes]]:
        return prio.shard(prio.encode(rows), nonces, os.urandom(REPORTS * prio.coin_bytes))

    def verify() -> tuple[tuple[list[bytes], ...], list[tuple[bytes, ...]]]:
        states, said = zip(*(prio.query(at, key, dealt[at]) for at in everyone), strict=True)
        heard = list(zip(*said, strict=True))
        states, said = zip(*(prio.respond(at, states[at], heard) for at in everyone), strict=True)
        return states, list(zip(*said, strict=True))

    def add() -> None:
        shares = (prio.aggregate(own, verdicts)[1] for own in kept)
        wires = [sum(column) % Prio.MODULUS for column in zip(*shares, strict=True)]
        assert sum(count << bit for bit, count in enumerate(wires)) == sum(numbers)

    dealt = [list(zip(nonces, own, strict=True)) for own in zip(*prove(), strict=True)]
    kept, verdicts = verify()
    times = " / ".join(f"{seconds / REPORTS * 1e6:.0f}" for seconds in medians(prove, verify, add))
    return times, f"{sum(prio.share_bytes):,} / {sum(prio.message_bytes) * (servers - 1):,}"


def main() -> None:
    rows = [
        (
            servers,
            bits,
            *measure("snip", servers, bits),
            *measure("prio3", servers, bits),
            f"{a * 1e3:,.0f} / {b * 1e3:,.0f}",
        )
        for servers, printed in PAPER.items()
        for bits, (a, b) in printed.items()
    ]
    header = ("Servers", "Bits", "`snip` µs", "`snip` bytes", "`prio3` µs", "`prio3` bytes", "The report's µs")
    report("proofs", header, rows)
