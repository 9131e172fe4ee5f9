"""A serving model's successor: how it starts, and whether it may take over."""
