"""Live counts: each worker reads every worker's from a log in the store."""
