"""Results kept under the hash of what made them."""

import hashlib
import json
from collections import OrderedDict
from dataclasses import fields, is_dataclass
from threading import RLock
from typing import Any

DEFAULT_BYTES = 4 * 2**30
SMALLEST_BYTES = 2**21  # what any entry counts as, so that small ones cannot pile up without end


def chain(*parts: Any) -> str:
    """The key of a result, from the keys and settings that it depends on."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def size_of(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return value.nbytes
    if is_dataclass(value):
        return sum(size_of(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, dict):
        return size_of(tuple(value.values()))
    if isinstance(value, tuple | list):
        return sum(size_of(item) for item in value)
    return 64


class Cache:
    """Forgets the least recently used results beyond a size, the cheap ones before the costly."""

    def __init__(self, limit_bytes: int = DEFAULT_BYTES) -> None:
        self.limit_bytes = limit_bytes
        self._entries: OrderedDict[str, tuple[Any, int, bool]] = OrderedDict()
        self._lock = RLock()

    def get(self, key: str) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: str, value: Any, *, costly: bool = False) -> None:
        size = max(size_of(value), SMALLEST_BYTES)
        with self._lock:
            self._entries.pop(key, None)
            self.make_room(size, costly=costly)
            self._entries[key] = (value, size, costly)

    def make_room(self, size: int, *, costly: bool = False) -> None:
        """Forget enough for a new result. Called before a large one is computed, it keeps the peak of memory down."""
        with self._lock:
            excess = size + sum(entry[1] for entry in self._entries.values()) - self.limit_bytes
            for old in sorted(self._entries, key=lambda name: self._entries[name][2]):
                if excess <= 0 or (self._entries[old][2] and not costly):
                    break
                excess -= self._entries.pop(old)[1]
