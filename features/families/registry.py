"""The built-in feature families, the feature sets that `features=` names, and the column groups of `without=`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pkgutil import resolve_name
from typing import Any

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.families.gfp import create_gfp_family
from amlbase.features.families.table_columns import (
    DIGITS,
    create_accounts_family,
    create_amount_family,
    create_digits_family,
    create_extra_family,
    create_raw_family,
    create_row_extra_family,
)
from amlbase.features.family import FeatureContext, FeatureFamily
from amlbase.features.history.columns import create_history_family
from amlbase.features.history.habits import create_habits_family
from amlbase.features.history.label_history import LABEL_HISTORY, create_label_history_family
from amlbase.features.history.peers import PEERS, create_peers_family
from amlbase.features.history.scoring_window import SCORING_WINDOW, create_scoring_window_family
from amlbase.ledger import Transactions

FeatureChoice = str | FeatureFamily  # the name of a feature set, or a custom family

FAMILY_FACTORIES: dict[str, Callable[[FeatureContext], FeatureFamily]] = {
    "gfp": create_gfp_family,
    "raw": create_raw_family,
    "extra": create_extra_family,  # it has no columns without `dataset.extra`
    "accounts": create_accounts_family,  # it has no columns without `dataset.accounts`
    "history": create_history_family,
    "habits": create_habits_family,
    DIGITS: create_digits_family,
    PEERS: create_peers_family,
    SCORING_WINDOW: create_scoring_window_family,  # it has no columns without `scoring_delay`
    LABEL_HISTORY: create_label_history_family,  # it has no columns without `label_delay`
    "amount": create_amount_family,
    "row_extra": create_row_extra_family,
}
FAMILIES_BY_FEATURE_SET = {
    "gfp": ("gfp", "raw", "extra", "accounts", SCORING_WINDOW, LABEL_HISTORY),
    "history": ("gfp", "raw", "extra", "accounts", "history", "habits", DIGITS, SCORING_WINDOW, LABEL_HISTORY),
    PEERS: (PEERS,),
    "raw": ("raw", "extra", "accounts"),
    "row": ("raw", "row_extra"),  # nothing from another row or from the account table
    "amount": ("amount",),
}
# By feature set: the suffix of a model's title.
TITLE_SUFFIXES = {"gfp": "+GFP", "history": "+GFP+History", PEERS: "", "raw": "", "row": "+Row", "amount": "+Amount"}
# The feature sets whose peak memory exceeds that of reading the file.
PEAK_BYTES_PER_ROW_BY_FEATURE_SET = {"history": 280}
# Experiments exclude these two groups, so they are accepted with feature sets that lack them.
ABSOLUTE_TIME = "absolute_time"
GFP_PATTERNS = "gfp_patterns"
TIME_LOCATION_STATISTICS = ("mean", "sum", "min", "max", "median")
# The groups that `without=` accepts besides family and column names, as wildcard patterns of column names.
COLUMN_GROUPS = {
    "fan": ("fan_*",),
    "degree": ("degree_*",),
    "scatter-gather": ("scatter_gather_*",),
    "temp-cycle": ("temporal_cycle_*",),
    "lc-cycle": ("cycle_*",),
    GFP_PATTERNS: ("fan_*", "degree_*", "scatter_gather_*", "temporal_cycle_*", "cycle_*"),
    "vertex_stats": ("src_*", "dst_*"),
    ABSOLUTE_TIME: tuple(
        f"{endpoint}_*_time_{name}" for endpoint in ("src", "dst") for name in TIME_LOCATION_STATISTICS
    ),
    "pair": ("pair_*", "reverse_pair_*"),
    "account": ("value", "payer_*", "payee_*"),
    "scheme": ("scheme_*",),
}


def resolve_feature_set(features: Any) -> list[FeatureChoice]:
    """Return `features` as a list of feature set names and custom families.

    Args:
        features: The name of a feature set, a FeatureFamily, the dotted name of one, or a list of those.

    Raises:
        AmlbaseError: If the list is empty, an item is none of those, or a custom family has a built-in one's name.
    """
    items = features if isinstance(features, list | tuple) else [features]
    if not items:
        raise AmlbaseError("features=[] must list at least one feature set or FeatureFamily")
    return [_resolve_choice(item) for item in items]


def get_title_suffix(features: Any) -> str:
    """Return the suffix, such as `+GFP`, of the title of a model with these `features`. See `resolve_feature_set`."""
    choices = resolve_feature_set(features)
    return "".join(TITLE_SUFFIXES[choice] if isinstance(choice, str) else f"+{choice.name}" for choice in choices)


def create_families(features: Any, context: FeatureContext, without: Sequence[str] = ()) -> tuple[FeatureFamily, ...]:
    """Return the families that `features` names, less the columns in `without` and any family left without columns.

    Raises:
        AmlbaseError: If two columns share a name, or `without` has an unknown name or excludes every column.
    """
    families_by_name: dict[str, FeatureFamily] = {}
    for choice in resolve_feature_set(features):
        if isinstance(choice, str):
            for name in FAMILIES_BY_FEATURE_SET[choice]:
                if name not in context.omitted_families:
                    families_by_name.setdefault(name, FAMILY_FACTORIES[name](context))
        else:
            families_by_name.setdefault(choice.name, choice)
    column_counts = Counter(column for family in families_by_name.values() for column in family.columns)
    duplicate_columns = [column for column, count in column_counts.items() if count > 1]
    if duplicate_columns:
        raise AmlbaseError(f"Two feature families both have a column {min(duplicate_columns)!r}")
    for group in without:
        is_always_accepted = group in families_by_name or group in (ABSOLUTE_TIME, GFP_PATTERNS)
        if not is_always_accepted and not any(_is_in_group(column, group) for column in column_counts):
            raise AmlbaseError(
                f"without={group} names no column of these features. "
                f"It accepts a column name or one of {', '.join([*COLUMN_GROUPS, *families_by_name])}"
            )
    reduced_families = (exclude_column_groups(family, without) for family in families_by_name.values())
    families = tuple(family for family in reduced_families if family.columns)
    if not families:
        raise AmlbaseError(f"without={list(without)} leaves no column")
    return families


def exclude_column_groups(family: FeatureFamily, groups: Sequence[str]) -> FeatureFamily:
    """Return `family` without the columns that `groups` name. A group is a family, a column or in COLUMN_GROUPS."""
    selected_indices = [
        index
        for index, column in enumerate(family.columns)
        if not any(group == family.name or _is_in_group(column, group) for group in groups)
    ]
    if len(selected_indices) == len(family.columns):
        return family

    def compute(rows: Transactions) -> Any:
        values = family.compute(rows)
        if isinstance(values, Iterator):
            return ((row_indices, block.take(selected_indices, axis=1)) for row_indices, block in values)
        return (values if hasattr(values, "__cuda_array_interface__") else np.asarray(values))[:, selected_indices]

    return replace(
        family,
        columns=[family.columns[index] for index in selected_indices],
        compute=compute,
        markable=[new_index for new_index, index in enumerate(selected_indices) if index in family.markable],
    )


def _resolve_choice(item: Any) -> FeatureChoice:
    if isinstance(item, str) and "." in item:
        try:
            item = resolve_name(item)
        except (ImportError, AttributeError, ValueError) as error:
            raise AmlbaseError(f"features={item} cannot be imported: {error}") from error
    if isinstance(item, FeatureFamily):
        if item.name in FAMILY_FACTORIES:
            raise AmlbaseError(f"The feature family {item.name!r} needs another name: a built-in family has this one")
        return item
    if isinstance(item, str) and item in FAMILIES_BY_FEATURE_SET:
        return item
    raise AmlbaseError(f"features={item} is not one of {', '.join(FAMILIES_BY_FEATURE_SET)}, nor a FeatureFamily")


def _is_in_group(column: str, group: str) -> bool:
    return column == group or any(fnmatchcase(column, pattern) for pattern in COLUMN_GROUPS.get(group, ()))
