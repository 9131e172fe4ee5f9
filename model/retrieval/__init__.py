"""Finding candidates: the named sources, and the searches of item vectors behind the threads."""
