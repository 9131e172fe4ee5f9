"""Running the ranker's jobs on a GPU. The same code runs on CPU tensors, which is how it is tested without a card."""
