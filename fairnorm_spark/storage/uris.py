"""Parse paths and URIs as text, without opening them."""

import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from fairnorm_spark.errors import InputError

_SCHEME = re.compile(r"^[A-Za-z][A-Za-z0-9+.-]+:/")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://[^\s'\"\\]+")
# A password may hold `/` and `@`, but `host:8020/` is a port.
_LOGIN = re.compile(r"://[^/@:]*:(?!\d+[/?])[^@]*@(?:[^/@]*@)*")
_UNSAFE_IN_NAME = re.compile(r"""^[._ ]|[. ]$|[\x00-\x1f\x7f"#%'*/:<=>?\[\\\]^{|}]""")


def is_uri(location: str) -> bool:
    """Tell whether a location is a URI with a scheme, such as s3://bucket/key, and not a plain path."""
    return bool(_SCHEME.match(location))


def split_uri(uri: str) -> tuple[str, str, str, str]:
    """Split a URI into its scheme, `//authority`, path and `?query`. `%` and `#` stand for themselves."""
    parts = re.fullmatch(r"([^:]+):(//[^/?]*|)([^?]*)(.*)", uri, re.DOTALL)
    assert parts
    return parts[1].lower(), parts[2], parts[3], parts[4]


def normalized(where: str) -> str:
    """Return a path or URI in canonical form: absolute, with `..` resolved, and a `file:` URI as a path.

    Hadoop and the operating system could disagree on what `..` means. A `file:` URI that names another host
    raises `InputError`.
    """
    if is_uri(where):
        scheme, authority, name, query = split_uri(where)
        if scheme != "file":
            return f"{scheme}:{authority}{posixpath.normpath('/' + name.lstrip('/')).rstrip('/')}{query}"
        if authority not in ("", "//", "//localhost"):
            raise InputError(f"{where} names a host. Write a local path as file:///path, or as /path.")
        where = unquote(name + query)
    path = Path(where).expanduser().absolute()
    return str(path.resolve() if ".." in path.parts else path)


def without_credentials(text: str) -> str:
    """Remove the `user:password@` and the `?query` from each URI in a text."""
    return _URI.sub(lambda uri: _LOGIN.sub("://", uri[0]).split("?")[0], text)


def safe_name(name: str) -> str:
    """Turn any text into one file name, by percent-encoding the characters that have a meaning in paths."""
    return _UNSAFE_IN_NAME.sub(lambda match: f"%{ord(match[0]):02X}", name)
