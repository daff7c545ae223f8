"""Control over imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hide_modules(*names: str) -> Iterator[None]:
    """Make an import of any of `names` raise ImportError inside the context."""
    loaded = {name: sys.modules[name] for name in names if name in sys.modules}
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(loaded)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Exempt the objects created in the context from collection. Saves 0.7 CPU s when importing PyTorch."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
