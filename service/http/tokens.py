"""User tokens, with which a shop's page sends one user's events and reads their lists, at a bounded rate."""

import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import jwt
from fastapi import HTTPException
from jwt.types import Options

from splitrec.model.ids import parse_id

MAX_TOKEN_EVENTS = 100  # in one request
MAX_TOKEN_BODY_BYTES = 2**16  # which is all that `sendBeacon` takes
_MAX_TOKEN_BYTES = 4096
_LONGEST_LIFE_S, _CLOCKS_DIFFER_S = 30 * 86_400, 60
# `iat` and `jti` are only information. A `sub` may be an integer, like any id.
_CHECKS: Options = {"require": ["exp", "sub"], "verify_iat": False, "verify_jti": False, "verify_sub": False}
_BURST_S, _USERS_TRACKED = 20, 100_000


class Grant(NamedTuple):
    """What a valid token allows."""

    user: str
    merge_from: str | None

    def check_user(self, user: str | None) -> None:
        if user != self.user:
            raise HTTPException(403, "a token is only for the user in its `sub`")


class Tokens:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets

    def read(self, token: bytes) -> Grant:
        """No message repeats any part of the token."""
        problem = "is not a JWT that is signed with HS256 and one of this service's secrets"
        for secret in self._secrets if len(token) <= _MAX_TOKEN_BYTES else ():
            try:
                claims = jwt.decode(token, secret, ["HS256"], _CHECKS, leeway=_CLOCKS_DIFFER_S)
                left_s = float(claims["exp"]) - time.time()
                if left_s <= 0:  # the leeway is only for `nbf`
                    raise jwt.ExpiredSignatureError
                if left_s > _LONGEST_LIFE_S + _CLOCKS_DIFFER_S:
                    problem = "lasts over 30 days. Its `exp` must be in seconds, and not milliseconds"
                    break
                source = claims.get("merge_from")
                return Grant(parse_id(claims["sub"]), None if source is None else parse_id(source))
            except jwt.InvalidSignatureError:
                continue
            except jwt.ExpiredSignatureError:
                problem = "has expired"
            except jwt.MissingRequiredClaimError as error:
                problem = f"has no `{error.claim}`"
            except (jwt.InvalidAudienceError, jwt.ImmatureSignatureError):
                problem = "has an `aud`, or an `nbf` that is still to come"
            except (jwt.InvalidTokenError, ValueError, TypeError, OverflowError, RecursionError):
                pass
            break
        raise HTTPException(401, f"the token {problem}", {"WWW-Authenticate": "Bearer"})


class RateLimit:
    """A token bucket for each user, in one worker."""

    def __init__(self, per_s: float) -> None:
        self._per_s, self._burst = per_s, max(_BURST_S * per_s, MAX_TOKEN_EVENTS)
        self._full_at_s: OrderedDict[int, float] = OrderedDict()  # by a hash, the least recently seen first

    def take(self, user: str, cost: float) -> None:
        now_s, key = time.monotonic(), hash(user)
        full_at_s = max(self._full_at_s.get(key, 0), now_s) + min(cost, self._burst - 1) / self._per_s
        if (wait_s := full_at_s - now_s - self._burst / self._per_s) > 1e-6:
            raise HTTPException(429, "this user's token is over its rate", {"Retry-After": str(math.ceil(wait_s))})
        self._full_at_s[key] = full_at_s
        self._full_at_s.move_to_end(key)
        while len(self._full_at_s) > _USERS_TRACKED or next(iter(self._full_at_s.values())) < now_s:
            self._full_at_s.popitem(last=False)
