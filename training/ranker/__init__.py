"""Fitting the ranker: choosing its cases, replaying them into examples, and learning its weights."""
