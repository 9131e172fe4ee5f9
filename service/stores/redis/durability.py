"""Whether a Redis server keeps what it acknowledges. This is read from INFO, as managed services block CONFIG."""

import time
from typing import NamedTuple

_INFO_KEPT_S = 1.0
# A replica also leaves when it is promoted. Its old primary goes on taking writes for some seconds, which are lost.
_AFTER_LAST_REPLICA_S = 15.0
_OR_ACCEPT = "To accept that acknowledged events can be lost, give --volatile-store"


class ServerInfo(NamedTuple):
    run_id: str
    is_primary: bool
    eviction_policy: str
    has_append_only_file: bool
    has_replica: bool

    @staticmethod
    def parse(reply: bytes) -> "ServerInfo":
        lines = reply.decode(errors="replace").splitlines()
        fields = {name: value for name, _, value in (line.partition(":") for line in lines)}
        replicas = (fields.get(f"slave{number}", "") for number in range(int(fields.get("connected_slaves", 0))))
        return ServerInfo(
            run_id=fields.get("run_id", ""),
            is_primary=fields.get("role") != "slave",
            eviction_policy=fields.get("maxmemory_policy", "noeviction"),
            has_append_only_file=fields.get("aof_enabled") == "1",
            has_replica=any("state=online" in replica for replica in replicas),
        )


def risk_of(info: ServerInfo | None, histories_expire: bool) -> str | None:
    """How the server could lose events, and the remedy. `info` is None if the server refused to give it."""
    if info is None:
        return f"it refuses INFO, so its settings cannot be checked. Run `ACL SETUSER USER +info`. {_OR_ACCEPT}"
    if not info.is_primary:
        return None  # it takes no writes
    problems, commands = [], []
    if info.eviction_policy.startswith("allkeys") or (info.eviction_policy != "noeviction" and histories_expire):
        problems.append(f"it evicts histories when it is full (maxmemory-policy {info.eviction_policy})")
        commands.append("maxmemory-policy noeviction")
    if not (info.has_append_only_file or info.has_replica):
        problems.append("it has neither an append-only file nor a replica, so a crash loses events")
        commands.append("appendonly yes")
    if not problems:
        return None
    remedy = " and ".join(f"`redis-cli CONFIG SET {command}`" for command in commands)
    return f"{', and '.join(problems)}. Run {remedy}, and put that in its settings or your provider's. {_OR_ACCEPT}"


class LatestInfo:
    """What one address last said of itself."""

    def __init__(self) -> None:
        self.info: ServerInfo | None = None
        self._read_s = self._replica_expected_until_s = -float("inf")

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._read_s + _INFO_KEPT_S

    @property
    def expects_replica(self) -> bool:
        return bool(self.info and self.info.has_replica) or time.monotonic() < self._replica_expected_until_s

    def mark_stale(self) -> None:
        self._read_s = -float("inf")

    def update(self, info: ServerInfo | None) -> None:
        before, self.info, self._read_s = self.info, info, time.monotonic()
        if not (before and info and before.run_id == info.run_id):
            self._replica_expected_until_s = -float("inf")
        elif before.has_replica and not info.has_replica:
            self._replica_expected_until_s = self._read_s + _AFTER_LAST_REPLICA_S
