"""Scenarios and their experiments: who gets which variant, what each user then does, and what that shows."""
