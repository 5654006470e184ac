"""Random seeds that depend on the experiment's seed and a key, not on the processing order."""

import hashlib
from collections.abc import Iterable


def derive_seed(*components: object) -> int:
    """Return a 63-bit seed that depends only on `str(component)` for each of `components`."""
    message = "\0".join(map(str, components)).encode()
    digest = hashlib.blake2b(message, digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def shuffle_keys(keys: Iterable[str], seed: int) -> list[str]:
    """Return `keys` in a pseudorandom order that is determined by `seed`.

    The relative order of any two keys does not depend on which other keys are present.
    """
    # The inner sort breaks ties between equal hashes.
    return sorted(sorted(keys), key=lambda key: derive_seed(seed, "order", key))
