"""The stream's replacement for `graph.PairLists`: a hash table from (source, target) to a growable list of edges."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, to_int64
from amlbase.features.gfp.stream.account_table import hash_key

# The columns of a slot. Its entries are [PAIR_START, PAIR_END), and it is empty while PAIR_END is 0.
PAIR_SLOT_SIZE = 4
PAIR_SRC, PAIR_DST, PAIR_START, PAIR_END = range(PAIR_SLOT_SIZE)


class PairTable(NamedTuple):
    """An open-addressing table, and the arena that holds its lists."""

    slots: Array  # (slot_count, PAIR_SLOT_SIZE)
    position: Array  # per entry
    time: Array


def create_pair_table(edge_capacity: int, arena_size: int) -> PairTable:
    """Return an empty table for up to `edge_capacity` edges."""
    slots = np.zeros((1 << (3 * edge_capacity // 2).bit_length(), PAIR_SLOT_SIZE), np.int32)
    return PairTable(slots, position=np.empty(arena_size, np.int32), time=np.empty(arena_size, np.int64))


def find_pair_slot(pairs: PairTable, src: int, dst: int) -> int:
    """Return the slot that holds the pair, or the empty slot in which it belongs. The vertices must be int64."""
    slots = pairs.slots
    slot = hash_key(src << 32 | dst, len(slots))
    while slots[slot, PAIR_END] and (slots[slot, PAIR_SRC] != src or slots[slot, PAIR_DST] != dst):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


def append_to_pair(pairs: PairTable, arena_end: Array, src: int, dst: int, position: int, time: int) -> tuple[int, int]:
    """Append an edge to its pair's list, and return the positions of the list's first and last edge before, or -1.

    `arena_end[0]` is the first unused entry of the arena, and advances when a list moves there to grow.
    """
    slot = pairs.slots[find_pair_slot(pairs, src, dst)]
    start = to_int64(slot[PAIR_START])
    size = slot[PAIR_END] - start
    first_position = to_int64(-1)
    last_position = to_int64(-1)
    if size:
        first_position = to_int64(pairs.position[start])
        last_position = to_int64(pairs.position[start + size - 1])
    if size & (size - 1) == 0:  # the list is full, since its capacity is a power of two
        new_start = arena_end[0]
        arena_end[0] += max(2 * size, 1)
        for offset in range(size):
            pairs.position[new_start + offset] = pairs.position[start + offset]
            pairs.time[new_start + offset] = pairs.time[start + offset]
        start = new_start
    pairs.position[start + size] = position
    pairs.time[start + size] = time
    slot[PAIR_SRC] = src
    slot[PAIR_DST] = dst
    slot[PAIR_START] = start
    slot[PAIR_END] = start + size + 1
    return first_position, last_position
