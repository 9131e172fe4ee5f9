"""Users' tokens, as a shop's server would sign them."""

import time

import jwt

ADMIN_KEY = "admin-0123456789abcdef"
SECRETS = [f"{age}-secret-{'0123456789abcdef' * 3}" for age in ("new", "old")]
TOKEN_FLAGS = ("--admin-keys", ADMIN_KEY, "--token-secrets", ",".join(SECRETS), "--goal-types", "purchase")


def token_for(user, secret=SECRETS[0], **claims):
    return jwt.encode({"sub": user, "exp": int(time.time()) + 600} | claims, secret)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
