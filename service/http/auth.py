"""API keys and the scopes that they open, and telling a key from a user's token."""

from collections.abc import Sequence
from hashlib import blake2b
from hmac import compare_digest

from fastapi import HTTPException

from splitrec.service.http.tokens import Grant, Tokens
from splitrec.service.settings import Scope


class Keys:
    def __init__(self, scoped_keys: Sequence[tuple[str, Scope]], token_secrets: Sequence[str] = ()) -> None:
        self._digests = [(_digest(key.encode()), scope) for key, scope in scoped_keys]
        self._tokens = Tokens(token_secrets) if token_secrets else None
        self.is_locked = bool(scoped_keys or token_secrets)

    def scopes_of(self, key: bytes) -> list[Scope]:
        """It compares with every key's digest, so that the time taken tells nothing of any key, not even its length."""
        given = _digest(key)
        return [scope for digest, scope in self._digests if compare_digest(digest, given)]

    def check(self, authorization: bytes, url_token: bytes, needed: Scope) -> Grant | None:
        """Gives what a token allows, or None for a key that has the scope."""
        if not self.is_locked:
            return None
        scheme, _, key = authorization.partition(b" ")
        scopes, is_bearer = self.scopes_of(key := key.strip()), scheme.lower() == b"bearer"
        if not (scopes and is_bearer):
            if self._tokens and (token := key if is_bearer and key.count(b".") == 2 else url_token):
                return self._tokens.read(token)
            raise HTTPException(401, "send a valid key as 'Authorization: Bearer KEY'", {"WWW-Authenticate": "Bearer"})
        if needed not in scopes and "admin" not in scopes:
            raise HTTPException(403, f"this route needs a key with the scope '{needed}'")
        return None


def without_token(query: bytes) -> tuple[bytes, bytes]:
    """A URL's query without `token`, so that nothing further can repeat or remember it, and the token."""
    if b"token=" not in query:
        return query, b""
    parts = query.split(b"&")
    tokens = [part.removeprefix(b"token=") for part in parts if part.startswith(b"token=")]
    return b"&".join(part for part in parts if not part.startswith(b"token=")), tokens[0] if tokens else b""


def _digest(key: bytes) -> bytes:
    return blake2b(key, digest_size=32).digest()
