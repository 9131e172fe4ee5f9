"""The nightly job: it reads the store, trains a successor to the serving model, judges it, and publishes it."""
