"""How to reach a gateway: the root to trust, and the transport, which is imported only if the address calls for it."""

import os
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from cipherpool_core.api.address import GatewayUrl, Tls
from cipherpool_core.api.session import Transport
from cipherpool_core.crypto.login import Entrance
from cipherpool_core.errors import InputError
from cipherpool_core.text import decoded

CaLike = str | os.PathLike[str] | None


def read_root(ca: CaLike) -> str:
    """Returns the PEM text of the root certificate in the file `ca`, or in $CIPHERPOOL_CA."""
    if not (path := ca or os.environ.get("CIPHERPOOL_CA")):
        return ""
    try:
        roots = x509.load_pem_x509_certificates(decoded(Path(path).expanduser().read_bytes()).encode())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(
            f"{path} is not a certificate.", "The gateway's operator runs: cipherpool peer export --ca"
        ) from None
    return b"".join(root.public_bytes(Encoding.PEM) for root in roots).decode()


def entrance_of(url: str, root: str) -> Entrance:
    """Returns a gateway's address and its root, given in PEM, as an invite carries them."""
    roots = x509.load_pem_x509_certificates(root.encode()) if root else []
    return Entrance(url=str(GatewayUrl.parse(url)), roots=tuple(x.public_bytes(Encoding.DER) for x in roots))


def root_of(entrance: Entrance) -> str:
    try:
        return b"".join(x509.load_der_x509_certificate(x).public_bytes(Encoding.PEM) for x in entrance.roots).decode()
    except ValueError:
        raise InputError("This invite's certificate cannot be read.", "Ask for a new one.") from None


def connect(url: GatewayUrl, root: str = "") -> Transport:
    """Returns a transport to the gateway. If `root` is given, it is trusted in place of the system's roots."""
    if not url.is_grpc:
        from cipherpool._internal.connection.over_rest import RestTransport

        return RestTransport(url, root)
    from cipherpool_core.api.over_grpc import GrpcTransport

    tls = Tls(root.encode() or None)
    return GrpcTransport(url, lambda: tls)
