"""The error of a published-view cycle search that exceeds its work limit."""

from typing import Any

from amlbase.core.errors import AmlbaseError


class CycleLimitError(AmlbaseError):
    """The graph is too dense for its cycles to be counted within `cycle_work_limit`.

    Attributes:
        edge: The edge whose search exceeded the limit, as its row index or as (source account, target account).
        limit: The value of `cycle_work_limit`.
        remedy: A sentence that names the settings to change.
    """

    def __init__(self, edge: Any, limit: int, remedy: str) -> None:
        super().__init__(edge, limit, remedy)
        self.edge = edge
        self.limit = limit
        self.remedy = remedy

    @classmethod
    def from_stream_row(cls, row: int, limit: int) -> "CycleLimitError":
        """Return the error for the row with this index in a call of a `GraphFeaturePreprocessor`."""
        return cls(row, limit, "Raise that limit, disable temp-cycle and lc-cycle, or use view='past'")

    def __str__(self) -> str:
        if isinstance(self.edge, tuple):
            source, target = self.edge
            location = f"the payment from account {source} to account {target}"
        else:
            location = f"row {self.edge}"
        return (
            f"Too many cycles run through {location}: the search exceeded the GFP setting "
            f"cycle_work_limit={self.limit}. {self.remedy}"
        )
