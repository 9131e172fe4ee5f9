"""The items, trained and live, in one index space: their descriptions, vectors and tables."""
