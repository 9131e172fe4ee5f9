"""Accuracy and speed measurements. Not installed with the package."""
