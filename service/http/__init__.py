"""The HTTP face of the service. A route parses, calls one function and formats."""
