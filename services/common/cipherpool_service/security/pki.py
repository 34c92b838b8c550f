"""X.509 certificates. Each server is its own CA, whose root key derives from the identity that its peers pinned."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cipherpool_core.api.address import Tls
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import InputError
from cipherpool_core.runtime.lifecycles.single import CLOCK_SKEW

PEM = serialization.Encoding.PEM
ROOT_LIFETIME = timedelta(days=30 * 365)


def _root_key(identity: Identity) -> ec.EllipticCurvePrivateKey:
    curve = ec.SECP256R1()
    wide = int.from_bytes(identity.derive("tls-root") + identity.derive("tls-root-2"), "big")
    return ec.derive_private_key(1 + wide % (curve.group_order - 1), curve)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now, root = datetime.now(timezone.utc), subject == issuer
    return (
        x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime + CLOCK_SKEW)
        .add_extension(x509.BasicConstraints(root, 0 if root else None), critical=True)
        .add_extension(x509.KeyUsage(not root, False, False, False, False, root, root, False, False), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def root_certificate(identity: Identity, fingerprint: str) -> str:
    key, name = _root_key(identity), _named(fingerprint)
    return _draft(name, name, key.public_key(), ROOT_LIFETIME).sign(key, hashes.SHA256()).public_bytes(PEM).decode()


def is_root_of(certificate: str, fingerprint: str) -> bool:
    """Returns whether a root is named after this fingerprint, as it must be so that no peer's can shadow another's."""
    try:
        return [root.subject for root in x509.load_pem_x509_certificates(certificate.encode())] == [_named(fingerprint)]
    except ValueError:
        return False


def alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", host):
                raise InputError(f"{host!r} is not a host name.", "Give it without a scheme or a port.") from None
            names.append(x509.DNSName(host))
    return x509.SubjectAlternativeName(names)


def issue(identity: Identity, root: str, name: str, hosts: Sequence[str], lifetime: timedelta) -> Tls:
    """Returns a new key and its certificate, which is valid for both a TLS server and a TLS client."""
    key, signer = ec.generate_private_key(ec.SECP256R1()), _root_key(identity)
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    issuer = x509.load_pem_x509_certificate(root.encode()).subject
    certificate = (
        _draft(_named(name), issuer, key.public_key(), lifetime)
        .add_extension(usage, critical=False)
        .add_extension(alternative_names(hosts), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Tls(certificate=certificate.public_bytes(PEM), key=secret)


@lru_cache(maxsize=1024)
def issued_by(certificate: bytes, root: str) -> bool:
    try:
        leaf = x509.load_pem_x509_certificate(certificate)
        leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(root.encode()))
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def expiry(tls: Tls) -> float:
    """Returns when the certificate expires. Raises `ValueError` or `TypeError` unless the key matches it."""
    certificate = x509.load_pem_x509_certificate(tls.certificate or b"")
    if serialization.load_pem_private_key(tls.key or b"", None).public_key() != certificate.public_key():
        raise ValueError
    return certificate.not_valid_after_utc.timestamp()


def locked(tls: Tls, password: bytes) -> bytes:
    key = serialization.load_pem_private_key(tls.key or b"", None)
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password))
