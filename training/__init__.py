"""From a log to a bundle: read, split, fit, evaluate, tune and export."""
