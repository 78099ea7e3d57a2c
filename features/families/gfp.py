"""The GFP features as a feature family."""

from typing import Any

import numpy as np
import pyarrow as pa

from amlbase.core.errors import AmlbaseError
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.gfp.batch import choose_storage_backend, iterate_feature_blocks
from amlbase.features.gfp.inputs import open_validated_edges, validate_statistic_columns
from amlbase.features.gfp_settings import AMOUNT_COLUMN, TIME_COLUMN, GfpSettings
from amlbase.ledger import Transactions

GFP_FAMILY_VERSION = 1
WORK_LIMITED_PATTERNS = ("scatter-gather", "temp-cycle", "lc-cycle")  # their searches are truncated on dense graphs


def create_gfp_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the columns that `context.gfp` configures, in the context's view.

    Raises:
        AmlbaseError: If `vertex_stats_cols` includes the row id or an account id.
    """
    settings = context.gfp
    view = context.view
    time_origin = context.time_origin if view == "published" else 0  # the past view's time statistics are of ages
    first_statistic_column = min(settings.statistic_columns, default=TIME_COLUMN)
    if first_statistic_column < TIME_COLUMN:
        raise AmlbaseError(
            f"gfp.vertex_stats_cols includes {first_statistic_column}, but starts at {TIME_COLUMN}, the time. "
            "Row and account ids cannot be features"
        )

    def compute_blocks(rows: Transactions) -> RowBlocks:
        backend = context.backend
        values = _get_statistic_values(settings, rows)
        storage_backend = choose_storage_backend(backend, len(rows))
        columns = (rows.src, rows.dst, rows.time, rows.amount_received)
        with open_validated_edges(*columns, rows.accounts, storage_backend) as (edges, origin):
            yield from iterate_feature_blocks(backend, edges, origin - time_origin, view, settings, values=values)

    limited_patterns = [pattern for name, pattern in settings.families.items() if name in WORK_LIMITED_PATTERNS]
    return FeatureFamily(
        name="gfp",
        columns=settings.columns,
        compute=compute_blocks,
        version=GFP_FAMILY_VERSION,
        settings=_get_key_settings(settings, view) | ({"time_origin": time_origin} if time_origin else {}),
        markable=[pattern.column + index for pattern in limited_patterns for index in range(len(pattern.bins))],
    )


def _get_statistic_values(settings: GfpSettings, rows: Transactions) -> np.ndarray | None:
    """Return the value columns of the vertex statistics, or None if the amount suffices.

    The numeric extra columns are numbered after the amount.
    """
    if not settings.needs_extra_columns:
        return None
    extra_columns = [
        values.to_numpy(zero_copy_only=False) for values in rows.extra.values() if pa.types.is_floating(values.type)
    ]
    columns_by_number = dict(enumerate([rows.amount_received, *extra_columns], AMOUNT_COLUMN))
    return validate_statistic_columns(settings, columns_by_number, len(rows))


def _get_key_settings(settings: GfpSettings, view: str) -> dict[str, Any]:
    """Return the settings for the cache key: those that affect a value in this view, and no others."""
    values: dict[str, Any] = {"view": view, "patterns": settings.families, "max_edges": settings.max_edges}
    if "lc-cycle" in settings.families:
        values["cycle_length"] = settings.cycle_length
    if view == "published":
        values |= {"batch_size": settings.batch_size, "queue_window": settings.queue_window}
    elif settings.families.keys() & WORK_LIMITED_PATTERNS:
        values |= {"search_width": settings.search_width, "reach": settings.max_past_window}
    if settings.statistics_column >= 0 and view == "past":
        values["time_window"] = settings.time_window
    if settings.statistic_columns:
        max_window = settings.time_window if view == "past" else settings.statistics_window
        values["statistics_window"] = min(settings.statistics_window, max_window)
    return values
