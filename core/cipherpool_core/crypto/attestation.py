"""Intel's DCAP attestation: what a study demands of a quote, and the check, which fails closed."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from cipherpool_core.errors import VerificationError
from cipherpool_core.study.fields import Flag, Section
from cipherpool_core.text import listing, printable

MAX_QUOTE = 20_000
SIMULATED = (
    "THE ENCLAVE IS SIMULATED. Nothing is attested, and the operator can read every input: use it only to rehearse."
)

Measurement = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]
TcbStatus = Literal[
    "UpToDate",
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
]

_DEBUG = 0x02


class Policy(Section):
    """The study's `enclave` section."""

    measurement: Measurement | None = None
    tcb: Annotated[tuple[TcbStatus, ...], Field(min_length=1)] = ("UpToDate",)
    simulated: Flag = False


@dataclass(frozen=True)
class Collateral:
    json: str
    time: float
    """The time at which the collateral must be valid."""

    root: bytes | None = None
    """A root certificate to trust in place of Intel's. No user setting can supply one."""


def refusal(cause: str, hint: str | None = None) -> VerificationError:
    return VerificationError(f"The enclave's attestation fails: {cause}.", hint)


def verify_quote(quote: bytes, collateral: Collateral, policy: Policy, report_data: bytes) -> None:
    import dcap_qvl

    try:
        given, now = dcap_qvl.QuoteCollateralV3.from_json(collateral.json), int(collateral.time)
        if collateral.root:
            status = dcap_qvl.verify_with_root_ca(quote, given, collateral.root, now).status
        else:
            status = dcap_qvl.verify(quote, given, now).status
        report = dcap_qvl.parse_quote(quote).report
    except ValueError as error:
        raise refusal(printable(" ".join(str(error).split())[:200])) from None
    if not isinstance(report, dcap_qvl.SgxEnclaveReport):
        raise refusal("the quote is not of an SGX enclave")
    if report.attributes[0] & _DEBUG:
        raise refusal("it is a debug enclave, whose memory its host can read")
    if report.mr_enclave.hex() != policy.measurement:
        raise refusal(f"its measurement is {report.mr_enclave.hex()}, and the study pins {policy.measurement}")
    if status not in policy.tcb:
        raise refusal(
            f"its platform's TCB status is {status}, and the study accepts {listing(policy.tcb, 'or')}",
            "Its operator can update the platform.",
        )
    if report.report_data != report_data:
        raise refusal("the quote is for another study, or for other keys")
