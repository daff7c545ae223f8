"""Errors that the user can fix."""

import errno
import os
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

_DISK_FULL_TEXTS = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "database or disk is full")


class UserError(ValueError):
    """An error whose message names the file or key, the cause and the fix. It is shown with no traceback."""


def suggest_choice(word: object, choices: Iterable[str]) -> str:
    """Return a message that suggests the item of `choices` closest to `word`, and lists them all."""
    options = list(choices)
    closest = get_close_matches(str(word).lower(), options, n=1, cutoff=0)
    return f"Did you mean {closest[0]!r}? The choices are: {', '.join(options)}."


def iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and the exceptions that led to it, the root cause last."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_disk_full(error: BaseException | str) -> bool:
    """Detect a full disk or quota by message, as subprocesses and Rust or C++ libraries raise no OSError."""
    messages = [error] if isinstance(error, str) else map(str, iter_causes(error))
    return any(text in message for message in messages for text in _DISK_FULL_TEXTS)
