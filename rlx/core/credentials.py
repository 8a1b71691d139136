"""Keeping passwords and tokens out of configs, records and messages.

`urlsplit` is not used here. It takes a password that holds `/`, `?` or `#` for part of the path, and so leaks it.
"""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

_ADDRESS = re.compile(r"(?P<scheme>[^@:]+://)?(?P<login>[^/].*)@(?P<location>[^@]*)", re.DOTALL)
"""The scheme takes in whatever stands before it, such as a quote that a shell has left."""
_WORD = re.compile(r"[^\s:]*://[\w.@%+-]+:(?!\d+\b)[^\s@]+(?: [^\s@]+){0,8} [^\s@]*@\S+|\S+")
"""An address whose password holds spaces is one word."""
_SECRET_QUERY = re.compile(
    r"[?&;#](?:[\w.-]*(?:pass|pwd|secret|token|key|sig|credential|auth)[\w.-]*|odbc_connect)=.*", re.I | re.DOTALL
)
_OPEN_LOGIN = re.compile(r"(?:[\w+.-]+://)?[\w.@%+-]+:(?!//|\d+(?:[/?#;]|$))[^@]*")
"""A user and the start of a password, which cannot be a host and its port."""
_HOST = re.compile(r"(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[\da-f:]+\])(?::\d+)?", re.I)
_SECRET_NAME = re.compile(
    r"(?:.*[_.-])?(?:password|passwd|pwd|passphrase|secret|token|(?:api|access|secret)_?key)", re.I
)

_held: dict[str, "Address"] = {}
"""The addresses that this process was given, by their public form. They are never written down."""


@dataclass(frozen=True)
class Address:
    scheme: str
    user: str
    password: str
    """With no user, a token."""
    location: str
    secret_query: str

    @classmethod
    def parse(cls, uri: str) -> "Address":
        secret_query = _secret_query(uri)
        uri = uri.removesuffix(secret_query)
        match = _ADDRESS.fullmatch(uri)
        if not (match and _is_login(match["scheme"], match["login"], match["location"])):
            return cls("", "", "", uri, secret_query)
        user, _, password = match["login"].partition(":")
        if password in ("", "x-oauth-basic"):
            user, password = (user, "") if _has_password_elsewhere(unquote(user)) else ("", user)
        return cls(match["scheme"] or "", unquote(user), unquote(password), match["location"], secret_query)

    @property
    def has_secret(self) -> bool:
        return bool(self.password or self.secret_query)

    @property
    def public(self) -> str:
        """The address with its user's name, and nothing secret."""
        return f"{self.scheme}{quote(self.user, safe='')}{'@' * bool(self.user)}{self.location}"

    @property
    def without_login(self) -> str:
        return f"{self.scheme}{self.location}{self.secret_query}"

    @property
    def whole(self) -> str:
        """The address with its credentials, escaped as a database's driver takes them."""
        login = ":".join(quote(part, safe="") for part in (self.user, self.password) if part)
        return f"{self.scheme}{login}{'@' * bool(login)}{self.location}{self.secret_query}"


def _secret_query(uri: str) -> str:
    """The end of an address, from its first secret parameter. What looks like one may lie inside a password."""
    query = _SECRET_QUERY.search(uri) if "://" in uri or re.match(r"[\w.-]+(:\d+|[\w./-]*\?)", uri) else None
    if query and "@" in query[0] and _OPEN_LOGIN.fullmatch(uri[: query.start()]):
        query = _SECRET_QUERY.search(uri, uri.rindex("@"))
    return query[0] if query else ""


def _has_password_elsewhere(name: str) -> bool:
    """Whether the environment holds this name's password. If it does not, a name that stands alone is a token."""
    user, password = (os.environ.get(f"MLFLOW_TRACKING_{part}") for part in ("USERNAME", "PASSWORD"))
    return bool(password) and (user or name) == name


def _is_login(scheme: str | None, before: str, after: str) -> bool:
    """Whether the text before an address's last `@` is a login, and not a host with the start of a path."""
    if scheme is None:
        is_login = re.match(r"[\w.@%+-]{2,}:", before) or re.fullmatch(r"[\w.-]+:\d+(/.*)?", after)
        return bool(is_login) and "://" not in before
    first = re.split("[/?#]", before)[0]
    if re.fullmatch(r"[a-z][\w-]*\.[\w.-]+:\d+", first, re.I):  # a host and its port, or jo.doe:42/rest@host
        return first == before or bool(re.match(rf"{_HOST.pattern}|[\w-]+:\d+", after, re.I))
    names_a_bucket = scheme.endswith(("s3://", "gs://")) and not set(":@") & set(first)
    return first == before or not (names_a_bucket or _HOST.fullmatch(first))


def hold(uri: str) -> str:
    """The public form of an address that the user gave. Its credentials stay in this process, for `held`."""
    if uri in _held and _held[uri].user:  # already public: its user's name must not be taken for a token
        return uri
    address = Address.parse(uri)
    if address.has_secret or address.user:
        _held[address.public] = address
    return address.public


def held(public: str) -> Address:
    """A public address, with the credentials that `hold` took from it in this process, if any."""
    address = _held.get(public) or Address.parse(public)
    if public in _held or address.user or not address.password:
        return address
    return Address(address.scheme, address.password, "", address.location, "")


def holds_secret(key: str, value: object) -> bool:
    """Whether a setting, or anything inside it, is a password, a token or an address with one."""
    if isinstance(value, dict):
        return any(holds_secret(str(name), item) for name, item in value.items())
    if isinstance(value, list | tuple):
        return any(holds_secret(key, item) for item in value)
    if not (isinstance(value, str) and value):
        return False
    return bool(_SECRET_NAME.fullmatch(key)) or ("://" in value and Address.parse(value).has_secret)


def redact(text: str) -> str:
    """A message without the credentials of any address in it."""

    def word(match: re.Match[str]) -> str:
        start = re.search(r"[\w+.-]+://", match[0]) or re.match(r"[-'\"(\[]*(?:[\w.]+=)?\b", match[0])
        cut = 0 if start is None else start.start() if "://" in start[0] else start.end()
        address = Address.parse(match[0][cut:])
        return match[0][:cut] + address.public if address.has_secret else match[0]

    return _WORD.sub(lambda match: word(match) if set("@=") & set(match[0]) else match[0], text)
