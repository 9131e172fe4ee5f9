"""The production store: Redis 7 or later, alone, behind Sentinel or as a cluster."""
