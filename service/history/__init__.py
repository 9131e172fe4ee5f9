"""Users' histories: storing events, replaying them, and recording those that count toward trends."""
