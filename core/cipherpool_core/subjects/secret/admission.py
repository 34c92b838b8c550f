"""The admission rules for a secret, and the disclosure of who learns what about it."""

from cipherpool_core.runtime.protocol import Disclosure
from cipherpool_core.runtime.subject import Subject
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Section
from cipherpool_core.study.custody import Custody
from cipherpool_core.subjects.secret.messages import MAX_BYTES
from cipherpool_core.text import counted, listing


class SecretSubject(Subject):
    name, command, label, has_owner = "secret", "secret", "secret ", True


class Options(Section):
    custody: Custody


def admit(terms: Terms) -> None:
    study = terms.study
    if len(study.parties) > 1 or study.deadline or study.privacy:
        raise study.error(("parties",), "a secret has one owner, no deadline and no privacy settings")


def explain(terms: Terms) -> Disclosure:
    (owner,), custody = terms.study.parties, terms.options.custody
    k, n = custody.threshold, len(custody.holders)
    holders = (f"{name} (custodian {terms.custodians.get(name, 'unknown')})" for name in custody.holders)
    askers = listing([*dict.fromkeys([owner, *terms.study.recipients]), "any custodian"], "or")
    return Disclosure(
        f"{owner} encrypted a file on its own machine, and split the key among {listing(holders)}. "
        f"Any {k} of the {n} shares recover it.",
        MAX_BYTES,
        [
            f"No {counted(k, 'custodian')} may collude, nor that many holders be broken into. "
            "A holder that has been must be replaced, by a refresh.",
            f"The secret is lost if more than {n - k} of the holders lose their shares, or the gateway loses the "
            "encrypted file. Exported shares and a copy of that file guard against both.",
            f"{owner} can drop the secret without asking anyone.",
        ],
        ["With a threshold of 1, each holder can read the secret by itself."] * (k == 1)
        + ["The threshold is the number of holders, so the loss of one loses the secret."] * (k == n),
        sections={
            "Who learns what": [
                f"{askers} may ask for it, and gets it once {counted(k, 'custodian')} have approved that request.",
                "A holder has its own share, and sees each request and verdict.",
                "The gateway sees the name, the file's size, and each request and verdict with its reason.",
            ]
        },
    )
