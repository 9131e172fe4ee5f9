"""The rival in a live replay: live counters under a learned ranker, as an expert would build it.

It shares no scoring code with splitrec. docs/accuracy.md has the method.
"""
