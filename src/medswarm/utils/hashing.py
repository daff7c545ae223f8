"""Seeds, cache keys and file hashes that are identical in every process."""

from hashlib import file_digest, sha256
from pathlib import Path


def derive_seed(seed: int, *purpose: object) -> int:
    """Derive an independent 31-bit seed from `seed` and the `repr` of `purpose`."""
    return int.from_bytes(sha256(repr((seed, *purpose)).encode()).digest()[:4]) >> 1


def compute_cache_key(*inputs: object) -> str:
    """Hash the `repr` of `inputs`, which must be deterministic, into 24 hexadecimal digits."""
    return sha256(repr(inputs).encode()).hexdigest()[:24]


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
