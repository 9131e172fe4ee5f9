"""What changes between two trainings: new items, trends, and what follows what. No torch, and no I/O."""
