"""Lists for every user at once, from a store or a log, by the engine that serves them one at a time."""
