"""Which certificates a TLS client accepts: the same on every version of Python."""

import os
import ssl


def trusting(file: str | os.PathLike[str] | None = None, text: str | None = None) -> ssl.SSLContext:
    """A client's TLS that trusts these PEM authorities, or else the system's. Raises `OSError`.

    It follows Go, and so kubectl and Docker. Python 3.13 refuses a certificate that lacks a key
    identifier, as older clusters' do, and earlier versions refuse an authority that is not a root.
    """
    context = ssl.create_default_context(cafile=file, cadata=text)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
