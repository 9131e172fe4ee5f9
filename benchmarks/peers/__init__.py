"""RecTools models, run in an environment of their own."""
