"""The operations that run on the machines of a secret's owner, and of whoever recovers it."""

import hashlib
from collections.abc import Mapping

from cipherpool_core.crypto import shamir
from cipherpool_core.crypto.shamir import Commitments, Locked
from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.study.custody import Custody
from cipherpool_core.subjects.secret.messages import DEALT, SHARING, Answer, Ciphertext, Dealt, Part, Sharing


def split(content: bytes, custody: Custody) -> tuple[list[Draft], Ciphertext]:
    locked, shares = shamir.split(content, custody.threshold, len(custody.holders))
    sharing = Sharing(commitments=locked.commitments, ciphertext=hashlib.sha256(locked.ciphertext).digest())
    dealt = (DEALT(Dealt(share=share), to=name) for name, share in zip(custody.holders, shares, strict=True))
    return [SHARING(sharing), *dealt], Ciphertext(data=locked.ciphertext)


def lock(sharing: Sharing, ciphertext: Ciphertext) -> Locked:
    if hashlib.sha256(ciphertext.data).digest() != sharing.ciphertext:
        raise VerificationError("The encrypted file is not the one whose key was split.")
    return Locked(commitments=sharing.commitments, ciphertext=ciphertext.data)


def is_sound(answer: Answer, commitments: Commitments, index: int, new: Custody | None = None) -> bool:
    """Returns whether holder `index` sent its true share or, for a refresh to `new`, a true resharing of it."""
    if new is None:
        return answer.share is not None and answer.share.index == index and commitments.fits(answer.share)
    return (
        answer.commitments is not None
        and (answer.commitments.threshold, len(answer.sealed)) == (new.threshold, len(new.holders))
        and answer.commitments.deals(commitments, index)
    )


def hand_over(sharing: Sharing, old: Custody, answers: Mapping[str, Answer], new: Custody) -> list[Draft]:
    """Returns a refresh's messages, from the old threshold of sound answers. The same answers give the same sharing."""
    dealings = {name: answer.commitments for name, answer in answers.items() if answer.commitments}
    commitments = shamir.renewed_commitments({old.index(name): dealing for name, dealing in dealings.items()})
    if not commitments.deals(sharing.commitments, 0):
        raise VerificationError("The new shares would be of another key.")
    drafts = [SHARING(Sharing(commitments=commitments, ciphertext=sharing.ciphertext))]
    for place, holder in enumerate(new.holders):
        parts = [
            Part(index=old.index(name), dealer=name, commitments=dealing, sealed=answers[name].sealed[place])
            for name, dealing in dealings.items()
        ]
        drafts.append(DEALT(Dealt(parts=parts), to=holder))
    return drafts
