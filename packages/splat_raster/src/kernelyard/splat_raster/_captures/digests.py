"""Knowing a file by its bytes."""

import hashlib
from pathlib import Path

_BLOCK_BYTES = 2**20


def sha256_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
