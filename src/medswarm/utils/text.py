"""Text normalization, parsing and formatting."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sized
from decimal import Decimal

_PADDED_NUMBER = re.compile(r"^((?:[^\W\d]+ )*)0+(?=\d+$)")
_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d*)?|\.\d+)([eE][-+]?\d\d?)?")
# An ID of only these words is a placeholder, in any case or punctuation. ANON_017 is not.
_PLACEHOLDER_ID = re.compile(
    r"(?:an+on+[iy]m[a-z]*+|anon|(?:de|un|non)identif[a-z]*+|deid|pseudonym[a-z]*+|removed|redacted|"
    r"deleted|masked|hidden|withheld|unknown|unk|unbekannt|inconnu|desconocido|(?:un)?(?:specified|defined|"
    r"available|assigned|named|recorded)|applicable|provided|missing|empty|blank|dummy|default|placeholder|"
    r"none|null|nil|nan|na|tbd|not|no|patient|subject|name|mrn|id)*|xx+|0+"
)
_INTEGER = re.compile(r"-?\d+([.,]0+)?([eE][-+]\d\d?|[eE]0)?")


def normalize_label(text: str) -> str:
    """Return a key for `text` that ignores case, Unicode form, spacing and a plain number's padding.

    `Grade 01` equals `grade 1`, but zeros inside a code are significant: `H35.01` is not `H35.1`.
    """
    text = unicodedata.normalize("NFC", text).casefold().replace("_", " ")
    return _PADDED_NUMBER.sub(r"\1", " ".join(text.split()))


def is_placeholder_id(text: str) -> bool:
    """Return whether the ID `text` identifies nobody, as ANONYMOUS, n/a, 0, -1 and an empty text do."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).casefold())
    return bool(_PLACEHOLDER_ID.fullmatch(letters) or re.fullmatch(r"-(1|9+)", text))


def normalize_integer(text: str) -> str:
    """Normalize 1.0, 1,0 and 1.000e+00, as spreadsheets and NumPy write them, to 1."""
    if text.isdigit() or not _INTEGER.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def parse_number(text: str) -> float | None:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def format_truncated_list(items: Collection[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `items`, and count the rest."""
    listed = ", ".join(map(str, list(items)[:max_count]))
    return listed if len(items) <= max_count else f"{listed} and {len(items) - max_count} more"


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    """Join `items` as "a, b and c", or return "none"."""
    *rest, last = list(items) or ["none"]
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


def format_count(items: Sized | int, noun: str, plural: str = "") -> str:
    """Format a count, or the length of `items`, as "1 image" or "1,200 images"."""
    count = len(items) if isinstance(items, Sized) else items
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def capitalize_first(text: str) -> str:
    """Capitalize the first letter and, unlike `str.capitalize`, keep the others."""
    return text[:1].upper() + text[1:]
