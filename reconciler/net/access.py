"""Who is asking: secrets, and the name by which the server was reached."""

import base64
import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
"""The headers of a reply that shows data."""


def is_same_secret(given: bytes, secret: str) -> bool:
    """In constant time. Hashing first hides the secret's length too."""
    wanted = secret.encode("utf-8", "surrogateescape")
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(wanted).digest())


def token_in(authorization: str) -> bytes:
    """A bearer's token, or the password of basic authentication."""
    scheme, _, credentials = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
    return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def names_loopback(host_header: str) -> bool:
    """Any other name may be a web site's, pointed at this machine so that its scripts can read the reply."""
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
