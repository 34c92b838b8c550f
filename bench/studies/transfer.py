"""A selected sum by oblivious transfer, beside streamed Paillier and with ten times the rows."""

from bench.studies.selected import ROWS, Bench, started
from harness.report import Row, report, verdict


def median(bench: Bench) -> tuple[float, tuple[str, str]]:
    """Returns the seconds of the median run, and its cells for the time and the bytes."""
    seconds, cells = sorted(bench.run("ot") for _ in range(3))[1]
    return seconds, (cells[0], cells[5])


def main() -> None:
    with started(ROWS) as bench:
        (paillier, (shown, *_, sent, _)), (seconds, small) = bench.run(), median(bench)
    with started(10 * ROWS) as bench:
        longer, large = median(bench)
    rows: list[Row] = [
        ("Paillier, streamed", f"{ROWS:,}", shown, sent, "", "", ""),
        ("Oblivious transfer", f"{ROWS:,}", *small, "Times faster", *verdict(paillier / seconds, 10, at_least=True)),
        ("Oblivious transfer", f"{10 * ROWS:,}", *large, "Times the row above", *verdict(longer / seconds, 11)),
    ]
    report("transfer", ("Scheme", "Rows", "In all", "Bytes", "Compared as", "Ratio", "Target"), rows)
