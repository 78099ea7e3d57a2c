"""The features of Snap ML's Graph Feature Preprocessor (GFP), computed by kernels for the CPU and CUDA.

`batch` is the entry point for a complete edge list, and `stream` for edges that arrive over time. The terms:

- A *row* is an index into the input and the output.
- A *position* is an index into the `WindowSchedule`, an order of the rows in which every window is contiguous.
- A *step* is a group of rows that are scored against the same window: one timestamp in the past view, and one batch
  in the published view.
- An *entry* is an index into adjacency lists.
- A *pair* is an ordered pair of vertices, with all its parallel edges.
- A *trigger* is the edge whose search finds a pattern. Its timestamp is the end of the pattern's window.
- *Permanent* edges are duplicates that Snap ML never evicts, and *stale* edges remain in its moments after their
  eviction. Only the published view has them.
"""
