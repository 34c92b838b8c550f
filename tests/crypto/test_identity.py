import msgpack
import pytest

from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.crypto.identity import Card, Identity, fingerprint_bytes
from cipherpool_core.crypto.login import Invite
from cipherpool_core.errors import InputError, VerificationError

ME = Identity()
CARD = ME.card("keyserver", "keyserver", "notary")


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"role": "evaluator"},
        {"operator": "other"},
        {"seal_key": bytes(32)},
        {"root": Identity().root},
    ],
)
def test_an_altered_card_is_refused(change):
    CARD.check()
    with pytest.raises(VerificationError):
        CARD.model_copy(update=change).check()


def test_a_fingerprint_covers_the_role_and_the_operator():
    cards = [CARD, ME.card("keyserver", "evaluator", "notary"), ME.card("keyserver", "keyserver", "other")]
    assert len({card.fingerprint for card in cards}) == 3


def test_a_seal_opens_for_its_reader_and_context_only():
    sealed = CARD.seal(b"secret", b"context")
    assert ME.unseal(sealed, b"context") == b"secret"
    for reader, blob, context in [
        (Identity(), sealed, b"context"),
        (ME, sealed, b"other"),
        (ME, sealed[:-1], b"context"),
    ]:
        with pytest.raises(VerificationError):
            reader.unseal(blob, context)


def test_a_fingerprint_survives_retyping_but_not_a_slip():
    text = CARD.fingerprint
    assert fingerprint_bytes(f" {text.upper().replace('-', ' ')}\n") == fingerprint_bytes(text)
    for at in (at for at in range(4, len(text)) if text[at] != "-"):
        with pytest.raises(InputError, match="mistyped"):
            fingerprint_bytes(text[:at] + ("a" if text[at] != "a" else "b") + text[at + 1 :])


def test_an_invite_is_not_repeated_in_errors_or_repr():
    invite = Invite("north", CARD.fingerprint)
    assert Invite.parse(invite.code) == invite
    assert "secret" not in repr(invite)
    with pytest.raises(InputError) as caught:
        Invite.parse(invite.code[:-3])
    assert invite.code[10:20] not in str(caught.value)


def test_an_unknown_format_is_refused_by_name():
    assert Card.unpack(CARD.pack()) == CARD
    with pytest.raises(VerificationError, match="unknown format"):
        Card.unpack(msgpack.packb((2, CARD.model_dump())))
    for junk in (b"", b"\xc1", msgpack.packb(5), msgpack.packb((1, {})), CARD.pack()[:-1]):
        with pytest.raises(VerificationError, match="malformed"):
            Card.unpack(junk)


@pytest.mark.parametrize(
    "url", ["http://example.org", "grpc://example.org:1", "localhost:8470", "ftp://localhost", "http://"]
)
def test_an_unsafe_or_malformed_address_is_refused(url):
    with pytest.raises(InputError):
        GatewayUrl.parse(url)
