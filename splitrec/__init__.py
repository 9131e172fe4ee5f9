"""Real-time recommendations that say which interest they serve.

The public interface is the names in `__all__`, the `splitrec` command, the HTTP routes and the stored formats. Every
other Python module in this distribution is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from splitrec.api.functions import evaluate, fit, load
    from splitrec.api.model import Model
    from splitrec.model.errors import SplitrecError

__all__ = ["Model", "SplitrecError", "evaluate", "fit", "load"]

_MODULES = {"Model": "api.model", "SplitrecError": "model.errors"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `import splitrec` takes no time."""
        if name not in __all__:
            raise AttributeError(f"module 'splitrec' has no attribute {name!r}")
        return getattr(import_module(f"splitrec.{_MODULES.get(name, 'api.functions')}"), name)

    def __dir__() -> list[str]:
        return __all__
