"""Message text that findings share."""

import json
import re
from collections.abc import Collection

from medswarm.data.sample import Finding


def format_config_hint(*options: tuple[str, object]) -> str:
    """Return a sentence that offers each (key, value) of `options` as an alternative line of params.yaml."""
    lines = []
    for key, value in options:
        needs_quotes = not re.fullmatch(r"[A-Za-z_][\w /.-]*\w|\d+", str(value))
        lines.append(f"`{key}: {json.dumps(value, ensure_ascii=False) if needs_quotes else value}`")
    return f"Under `data:` in params.yaml, write {' or '.join(lines)}."


def create_error(kind: str, message: str, files: Collection[str] = ()) -> Finding:
    return Finding(kind, message, list(files), "error")
