"""The one learned ranker: named features for each candidate, and the small network that scores them."""
