"""Stable hashes of JSON values, for cache directories, fingerprints and checkpoint keys."""

import hashlib
import json


def hash_json(value: object) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of `value`, serialized as JSON with sorted keys.

    Experiments store these hashes, so a change to this function reruns all of their stages.
    """
    serialized = json.dumps(value, sort_keys=True)
    return hashlib.sha256(serialized.encode()).hexdigest()[:12]
