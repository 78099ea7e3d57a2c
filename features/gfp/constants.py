"""Indices and sentinels that the GFP kernels share."""

# The endpoints of an edge.
SOURCE, TARGET = range(2)
# Adjacency lists have the index of the endpoint that they are grouped by, so the opposite direction is 1 - direction.
OUTGOING = SOURCE
INCOMING = TARGET

# Exclusive bounds on the timestamps that kernels see, for searches that have no time limit.
MIN_TIMESTAMP = -1
MAX_TIMESTAMP = 1 << 40
NO_LIMIT = 1 << 60  # for a depth, a length or a number of edges
PREFETCH_DISTANCE = 8  # in loop iterations
