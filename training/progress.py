"""How training tells a caller what it is doing. This base class says nothing."""


class Progress:
    def stage(self, description: str) -> None:
        """A new piece of work begins."""

    def advance(self, share: float) -> None:
        """This much of the current stage is done."""

    def note(self, text: str) -> None:
        """A line worth keeping."""
