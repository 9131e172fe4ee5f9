"""Live counts: each worker records the events that count, and reads every worker's from a log in the store."""
