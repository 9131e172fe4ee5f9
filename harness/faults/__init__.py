"""The fault harness: writers and readers go on through a fault, and the store is then checked against their record."""
