"""The Python interface, for notebooks and scripts. It runs the same code as the commands."""
