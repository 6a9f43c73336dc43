"""The text of paths and URIs."""

import re

_SCHEME = re.compile(r"^[A-Za-z][A-Za-z0-9+.-]+:/")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://[^\s'\"\\]+")
# A password may hold `/` and `@`, but `host:8020/` is a port.
_LOGIN = re.compile(r"://[^/@:]*:(?!\d+[/?])[^@]*@(?:[^/@]*@)*")


def is_uri(location: str) -> bool:
    return bool(_SCHEME.match(location))


def without_credentials(text: str) -> str:
    """The text with the `user:password@` and the `?query` of each URI in it left out."""

    def cleaned(uri: re.Match[str]) -> str:
        return _LOGIN.sub("://", uri[0]).split("?")[0]

    return _URI.sub(cleaned, text)


def safe_name(name: str) -> str:
    """Any text as the name of one file or folder, with what a path would act on percent-encoded."""
    return re.sub(
        r"""^[._ ]|[. ]$|[\x00-\x1f\x7f"#%'*/:<=>?\[\\\]^{|}]""", lambda c: f"%{ord(c[0]):02X}", name
    )
