"""Encodes bytes as text that people pass on: a prefix says what it is, and a checksum catches a typing mistake."""

import base64
import hashlib

from cipherpool_core.errors import InputError

_CHECKSUM = 5


def _checksum(prefix: str, payload: bytes) -> bytes:
    return hashlib.sha256(prefix.encode() + payload).digest()[:_CHECKSUM]


def encode(prefix: str, payload: bytes, group: int = 1000) -> str:
    text = base64.b32encode(payload + _checksum(prefix, payload)).decode().rstrip("=").lower()
    return "-".join([prefix, *(text[at : at + group] for at in range(0, len(text), group))])


def decode(prefix: str, text: str, what: str) -> bytes:
    """Returns a code's payload, ignoring case, spaces and dashes. Errors never quote the text: it may be secret."""
    compact = "".join(text.lower().replace("-", " ").split())
    if not compact.startswith(prefix):
        raise InputError(f"This is not {what}: those start with {prefix}-.")
    body = compact.removeprefix(prefix).upper()
    try:
        raw = base64.b32decode(body + "=" * (-len(body) % 8))
    except ValueError:
        raw = b""
    payload = raw[:-_CHECKSUM]
    if raw[-_CHECKSUM:] != _checksum(prefix, payload):
        raise InputError(f"This is not {what}: it is mistyped or cut short.", "Copy it again, whole.")
    return payload
