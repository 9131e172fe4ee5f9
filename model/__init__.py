"""What training and the service share: the mathematics, the bundle format and its runtime."""
