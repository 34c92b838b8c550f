"""What a party uploads under `prefhe-aes`, beside the same study under `prefhe`."""

from bench.studies.rounds import study
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe_aes.admission import ENVELOPE_BYTES
from cipherpool_core.protocols.prefhe_aes.messages import enrolment_bytes, upload_bytes
from cipherpool_core.registry import admit
from cipherpool_core.text import size
from harness.report import report

PARTIES = ("north", "south", "east", "west")


def main() -> None:
    terms = admit(study(protocol="prefhe-aes", parties=PARTIES))
    plain = Layout(terms.plan.circuit, len(PARTIES)).upload_bytes(PARTIES[0])
    sizes = (upload_bytes(terms), upload_bytes(terms) + ENVELOPE_BYTES, enrolment_bytes(terms), plain)
    header = ("As AES", "As a message, about", "Enrolment, once", "Under `prefhe`")
    report("uploads", header, [[size(x) for x in sizes]])
