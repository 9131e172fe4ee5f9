"""Live counts of items and of co-visitation, which follow what happens after training."""
