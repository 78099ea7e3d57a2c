"""A hash table from account keys to vertex ids, which are assigned in order of first appearance: Snap ML's rank."""

import numpy as np

from amlbase.core.backend import Array, compile_host_function, prefetch, to_int64
from amlbase.features.gfp.constants import PREFETCH_DISTANCE

MIN_ACCOUNT_SLOTS = 1_024
FIBONACCI_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64
# The columns of a slot. It stores the vertex id plus one, so that a zeroed slot is empty.
SLOT_KEY, SLOT_VERTEX = range(2)


class AccountTable:
    """An open-addressing table that starts with the distinct int64 `keys`, as the vertices 0, 1, 2 and so on."""

    def __init__(self, keys: np.ndarray) -> None:
        self.vertex_count = 0
        self._slots = np.zeros((max(MIN_ACCOUNT_SLOTS, 2 << len(keys).bit_length()), 2), np.int64)
        self.assign_vertices(keys[:, None], np.arange(len(keys), dtype=np.int32))

    @property
    def capacity(self) -> int:
        """The number of accounts at which the table grows."""
        return len(self._slots) * 3 // 4

    @property
    def keys(self) -> np.ndarray:
        """The key of each vertex."""
        occupied = self._slots[self._slots[:, SLOT_VERTEX] > 0]
        keys = np.empty(self.vertex_count, np.int64)
        keys[occupied[:, SLOT_VERTEX] - 1] = occupied[:, SLOT_KEY]
        return keys

    def assign_vertices(self, keys: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return the vertex ids of `keys`, which is (row_count, endpoint_count), as int32 in the transposed shape.

        Only the rows in `order` are looked up, and new keys get their ids in that order.
        """
        vertices = np.empty(keys.shape[::-1], np.int32)
        done_count = 0
        while True:
            done_count, self.vertex_count = compile_host_function(_insert_keys)(
                self._slots, self.vertex_count, self.capacity, keys, order, done_count, vertices
            )
            if done_count == len(order):
                return vertices
            old_slots = self._slots
            self._slots = np.zeros((2 * len(old_slots), 2), np.int64)
            compile_host_function(_rehash_slots)(old_slots, self._slots)


def hash_key(key: int, slot_count: int) -> int:
    """Return the slot at which probing for `key` starts. `slot_count` must be a power of two."""
    product = key * FIBONACCI_MULTIPLIER
    return ((product ^ (product >> 32)) * FIBONACCI_MULTIPLIER >> 32) & (slot_count - 1)


def _insert_keys(
    slots: Array, vertex_count: int, capacity: int, keys: Array, order: Array, start: int, vertices: Array
) -> tuple[int, int]:
    """Process `order[start:]` until the table is full. Return the index reached and the new vertex count."""
    for index in range(start, len(order)):
        if vertex_count + keys.shape[1] > capacity:
            return index, vertex_count
        row = order[index]
        upcoming_row = order[min(index + PREFETCH_DISTANCE, len(order) - 1)]
        for endpoint in range(keys.shape[1]):
            prefetch(slots, hash_key(keys[upcoming_row, endpoint], len(slots)), 0)
            slot = _find_slot(slots, keys[row, endpoint])
            if slots[slot, SLOT_VERTEX] == 0:
                vertex_count += 1
                slots[slot, SLOT_KEY] = keys[row, endpoint]
                slots[slot, SLOT_VERTEX] = vertex_count
            vertices[endpoint, row] = slots[slot, SLOT_VERTEX] - 1
    return len(order), vertex_count


def _rehash_slots(old_slots: Array, slots: Array) -> None:
    for old_slot in range(len(old_slots)):
        if old_slots[old_slot, SLOT_VERTEX]:
            slot = _find_slot(slots, old_slots[old_slot, SLOT_KEY])
            slots[slot, SLOT_KEY] = old_slots[old_slot, SLOT_KEY]
            slots[slot, SLOT_VERTEX] = old_slots[old_slot, SLOT_VERTEX]


def _find_slot(slots: Array, key: int) -> int:
    """Return the slot that holds `key`, or the empty slot in which it belongs."""
    slot = hash_key(to_int64(key), len(slots))
    while slots[slot, SLOT_VERTEX] and slots[slot, SLOT_KEY] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot
