"""Certificates of `https://`, `rtsps://` and `rtmps://` streams.

FFmpeg reports every rejected certificate as "Input/output error". After such an error, a handshake
by the `ssl` module, which sends no request, finds the cause.
"""

import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpu_lpd.errors import ImageError, LpdError

_DEFAULT_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}


def get_default_ca_file() -> str | None:
    """Return `$SSL_CERT_FILE` or the system's CA bundle. PyAV's FFmpeg knows only Red Hat's."""
    return ssl.get_default_verify_paths().cafile


def validate_ca_file(ca_file: str) -> None:
    """Raise `LpdError` unless `ca_file` is a readable file of PEM certificates."""
    try:
        ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise LpdError(f"ca_file {ca_file} holds no certificate in PEM format") from None
    except OSError as error:
        raise LpdError(f"cannot read ca_file {ca_file}: {error.strerror}") from None


def create_context(ca_file: str | None, *, check_hostname: bool) -> ssl.SSLContext:
    """Return a client context that verifies certificates by the same rules as FFmpeg."""
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = check_hostname
    return context


def diagnose_certificate(url: str, ca_file: str | None, timeout: float) -> str | None:
    """Check the certificate of the server at `url`, which FFmpeg failed to open.

    A camera's self-signed certificate rarely names the address at which it is reached. If that very
    certificate is in `ca_file`, it identifies the camera whatever name it holds.

    Returns:
        The host name in the server's certificate, if the certificate is in `ca_file`. None if `url`
        does not use TLS, or its certificate is not the cause.

    Raises:
        ImageError: The certificate is untrusted, expired or issued for another host.
    """
    try:
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            return None
        address = parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
        context = create_context(ca_file, check_hostname=False)
        fields, pem = _fetch_certificate(context, address, timeout)
        if ca_file and b"".join(pem.encode().split()) in b"".join(
            Path(ca_file).read_bytes().split()
        ):
            return _get_host_name(fields)
        context.check_hostname = True
        _fetch_certificate(context, address, timeout)
    except ssl.SSLCertVerificationError as error:
        raise ImageError(
            f"cannot open the video: the server's TLS certificate was rejected "
            f"({error.verify_message.rstrip('.')}). To trust a self-signed certificate, give its "
            "PEM file as --ca-file or in SSL_CERT_FILE"
        ) from None
    except (OSError, ValueError):
        pass  # not a certificate error: the caller reports FFmpeg's
    return None


def _fetch_certificate(
    context: ssl.SSLContext, address: tuple[str, int], timeout: float
) -> tuple[dict[str, Any], str]:
    """Return the fields and the PEM text of the server's verified certificate."""
    with (
        socket.create_connection(address, timeout) as connection,
        context.wrap_socket(connection, server_hostname=address[0]) as tls,
    ):
        return tls.getpeercert() or {}, ssl.DER_cert_to_PEM_cert(tls.getpeercert(True) or b"")


def _get_host_name(fields: dict[str, Any]) -> str | None:
    subject = [attribute for attributes in fields["subject"] for attribute in attributes]
    names = [*fields.get("subjectAltName", ()), *subject]
    return next((name for key, name in names if key in ("DNS", "IP Address", "commonName")), None)
