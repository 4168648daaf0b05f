"""Checking a request's API token."""

import binascii
import hashlib
import hmac


def is_authorized(authorization: str, token: str | None) -> bool:
    """Return whether an `Authorization` header holds `token`, comparing in constant time.

    The schemes are `Token`, `Bearer`, and `Basic` with the token as the password, which a client
    with no setting for a token can send as part of its URL. If `token` is None, any header passes.
    """
    if token is None:
        return True
    scheme, _, value = authorization.partition(" ")
    credential = value.strip().encode()
    if scheme.lower() == "basic":
        try:
            _, _, credential = binascii.a2b_base64(credential).partition(b":")
        except binascii.Error:
            return False
    elif scheme.lower() not in ("token", "bearer"):
        return False
    # Digests have equal lengths, so the time does not reveal the token's length either.
    actual, expected = (hashlib.sha256(data).digest() for data in (credential, token.encode()))
    return hmac.compare_digest(actual, expected)
