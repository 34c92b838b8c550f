"""Codes that people pass on, signatures, shares and Paillier's numbers."""

import msgpack

from cipherpool_core.crypto import codes as coding
from cipherpool_core.crypto import shamir as sharing
from cipherpool_core.crypto.identity import Identity, fingerprint, fingerprint_bytes, fingerprint_text, verify
from cipherpool_core.crypto.login import Entrance, Invite
from cipherpool_core.crypto.paillier import PublicKey, SecretKey, from_bytes
from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.reports import SubmissionToken
from fuzz.edits import NONE, edited
from fuzz.target import Target, split


def _text(data: bytes) -> str:
    """As Python reads a command line."""
    return data.decode(errors="surrogateescape")


def codes() -> Target:
    """Fingerprints, invites and tokens: as any text, or as any content under a right checksum."""
    gateway = fingerprint(bytes(32))
    honest = [gateway, Invite("north", gateway).code, SubmissionToken("0" * 64, bytes(32)).code]
    honest.append(Invite("north", gateway, entrance=Entrance(url="https://localhost", roots=(b"DER",))).code)
    prefixes = [code.partition("-")[0] for code in honest]

    def again(which: int, code: str) -> str:
        if which == 0:
            return fingerprint_text(fingerprint_bytes(code))
        return SubmissionToken.parse(code).code if which == 2 else Invite.parse(code).code

    def read(data: bytes) -> None:
        which, data = split(data, len(honest))
        raw, data = split(data, 2)
        code = _text(data) if raw else coding.encode(prefixes[which], data)
        if which % 2 and Invite.parse(code).code != code:  # An address can be packed in several ways.
            assert Invite.parse(again(which, code)) == Invite.parse(code)
            return
        assert coding.decode(prefixes[which], again(which, code), "") == coding.decode(prefixes[which], code, "")

    seeds = [bytes([at, 0]) + coding.decode(prefixes[at], code, "") for at, code in enumerate(honest)]
    return Target(read, seeds + [bytes([at, 1]) + code.encode() for at, code in enumerate(honest)])


def schnorr() -> Target:
    """A key, a proof and a statement."""
    identity = Identity()
    honest = [identity.root, identity.sign(b"login", b"north"), b"login", b"north"]

    def read(data: bytes) -> None:
        sent = [edited(field, data[6 * at : 6 * at + 6]) for at, field in enumerate(honest)]
        valid = verify(*sent)
        assert valid == (sent == honest)
        if not valid:
            raise VerificationError("The proof is wrong.")

    return Target(read, [NONE * count for count in range(1, 5)])


def shamir() -> Target:
    """An encrypted file with its exported shares, and the parts of a refresh."""
    content = b"the secret"
    locked, shares = sharing.split(content, 2, 3)
    exported = [coding.decode("cpshare1", sharing.export_share(locked.commitments, x), "") for x in shares]
    dealings = [sharing.deal_again(share, 2, 2) for share in shares[:2]]

    def recover(mode: int, data: bytes) -> bytes:
        file = msgpack.packb(edited(msgpack.unpackb(locked.pack()), data if mode == 0 else b""))
        texts = [coding.encode("cpshare1", edited(x, data if mode == 1 else b"")) for x in exported[:1]]
        text = "\n".join([*texts, coding.encode("cpshare1", exported[2])]).encode()
        found = sharing.find_shares(_text(edited(text, data if mode == 2 else b"")))
        return sharing.combine(sharing.Locked.unpack(file), found)

    def refresh(data: bytes) -> bytes:
        changed = sharing.Commitments.unpack(msgpack.packb(edited(msgpack.unpackb(dealings[0][0].pack()), data)))
        commitments = sharing.renewed_commitments({1: changed, 2: dealings[1][0]})
        renewed = [sharing.renewed_share(at + 1, {1: dealings[0][1][at], 2: dealings[1][1][at]}) for at in range(2)]
        fits = changed.deals(locked.commitments, 1) and all(map(commitments.fits, renewed))
        assert fits == (changed == dealings[0][0])
        return sharing.Locked(commitments=commitments, ciphertext=locked.ciphertext).open(renewed)

    def read(data: bytes) -> None:
        mode, data = split(data, 4)
        assert (refresh(data) if mode == 3 else recover(mode, data)) == content

    return Target(read, [bytes([mode]) + NONE for mode in range(4)])


def paillier() -> Target:
    """A client's key and ciphertexts at a host, and a host's answer at the client. Python's integers check Rust's."""
    secret = SecretKey.generate(2048)
    public, weights = secret.public, [3, -2]
    ciphertexts = [public.encrypt(5), public.encrypt(1)]

    def read(data: bytes) -> None:
        mode, data = split(data, 3)
        if mode == 2:
            assert 0 <= secret.decrypt(from_bytes(edited(public.dump(ciphertexts[0]), data))) < public.n
            return
        key = PublicKey(from_bytes(edited(public.n.to_bytes(256, "little"), data)), 2048) if mode else public
        sent = edited(b"".join(map(public.dump, ciphertexts)), b"" if mode else data)
        (product,) = key.inner_products(sent, [(weights, 2)])
        first, second = from_bytes(sent[: key.width]), from_bytes(sent[key.width :])
        assert product == pow(first, weights[0], key.square) * pow(second, weights[1], key.square) % key.square

    return Target(read, [bytes([mode]) + NONE for mode in range(3)])
