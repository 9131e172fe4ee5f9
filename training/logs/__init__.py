"""Reading users' files: interaction logs and item catalogs. Needs no torch."""
