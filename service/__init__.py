"""The HTTP service: ingestion, recommendation and the stores."""
