"""Keys for the counter-based generator."""

import hashlib


def random_key(seed: int, *purpose: int | str) -> int:
    """64 bits that depend on the seed and the purpose, such as ("dropout", epoch, layer)."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
