"""The feature families of the input tables' own columns: raw attributes, extra columns and the account table."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from amlbase.core.backend import Array, Backend, get_backend
from amlbase.features.edges import convert_time_column, to_cents
from amlbase.features.encoding import NO_CATEGORY_ID, RAW_COLUMNS, get_category_ids
from amlbase.features.families.owner_activity import OWNER_STATISTICS, compute_owner_activity
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.history.flagged_lists import to_device_edges
from amlbase.features.temporal_index import build_lists, count_earlier_entries, sort_pairs, sort_rows
from amlbase.ledger import Transactions
from amlbase.ledger.transactions import OWNER

MAX_TABLE_BLOCK_ROW_COUNT = 1 << 24  # bounds the GPU memory of a block
ENDPOINT_PREFIXES = ("from", "to")
OWNER_LONG_WINDOW = 7  # of the owner's activity, in time scales
DIGITS = "digits"
MODULUS_BY_DIGIT_COLUMN = {"amount_paid_cents": 100, "amount_paid_last_digits": 10_000}  # of the amount in cents


def create_amount_family(context: FeatureContext) -> FeatureFamily:
    """Return the family whose only column is the amount paid."""
    return FeatureFamily(name="amount", columns=["amount_paid"], compute=lambda rows: rows.amount_paid)


def create_digits_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the amount's last digits. A tree's bins hide whether an amount is round, or recurs."""

    def compute_values(rows: Transactions) -> Array:
        backend = context.backend
        cents = to_cents(backend, backend.to_device(rows.amount_paid))
        return _stack_columns(backend, [cents % modulus for modulus in MODULUS_BY_DIGIT_COLUMN.values()], len(rows))

    return FeatureFamily(name=DIGITS, columns=list(MODULUS_BY_DIGIT_COLUMN), compute=compute_values)


def create_raw_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the RAW_COLUMNS: both amounts, both currencies, whether they differ, and the format."""
    encoding = context.encoding

    def compute_blocks(rows: Transactions) -> RowBlocks:
        backend = context.backend
        return _iterate_blocks(backend, len(rows), lambda block: encoding.encode_raw_columns(rows.take(block), backend))

    return FeatureFamily(name="raw", columns=RAW_COLUMNS, compute=compute_blocks, settings=encoding.categories)


def create_row_extra_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the values of `dataset.extra`, without the counts of earlier rows that `extra` adds."""
    codings = context.encoding.extra
    names = [f"row_extra_{name}{suffix}" for name, coding in codings.items() for suffix in coding.suffixes]

    def compute_values(rows: Transactions) -> np.ndarray:
        backend = get_backend("cpu")
        columns = []
        for name, coding in codings.items():
            columns += coding.encode_values(rows.extra[name], backend)
        return np.stack(columns, axis=1, dtype=np.float32)

    return FeatureFamily(name="row_extra", columns=names, compute=compute_values, settings=codings)


def create_extra_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of `dataset.extra`: the values, and per category the payer's earlier rows with that value."""
    codings = context.encoding.extra
    names = []
    for name, coding in codings.items():
        names += [f"extra_{name}{suffix}" for suffix in coding.suffixes]
        if coding.is_categorical:
            names.append(f"extra_{name}_earlier_for_payer")

    def compute_values(rows: Transactions) -> Array:
        backend = context.backend
        columns = []
        for name, coding in codings.items():
            columns += coding.encode_values(rows.extra[name], backend)
            if coding.is_categorical:
                columns.append(_count_earlier_payer_rows(backend, rows, rows.extra[name]))
        return _stack_columns(backend, columns, len(rows))

    return FeatureFamily(name="extra", columns=names, compute=compute_values, settings=codings)


def create_accounts_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the account table: both endpoints' values, their equality, and the owners' activity."""
    encoding = context.encoding
    codings = encoding.accounts
    compared_names = [name for name, coding in codings.items() if coding.is_categorical]
    activity_names = []
    if encoding.has_owners:
        compared_names.append(OWNER)
        activity_names = [f"{prefix}_owner_other_{name}" for prefix in ENDPOINT_PREFIXES for name in OWNER_STATISTICS]
    value_names = [
        f"{prefix}_{name}{suffix}"
        for prefix in ENDPOINT_PREFIXES
        for name, coding in codings.items()
        for suffix in coding.suffixes
    ]
    return FeatureFamily(
        name="accounts",
        columns=[*value_names, *(f"same_{name}" for name in compared_names), *activity_names],
        compute=lambda rows: _compute_account_blocks(rows, context, compared_names),
        settings=(codings, encoding.rates, context.time_scale) if encoding.has_owners else (codings,),
    )


def _compute_account_blocks(rows: Transactions, context: FeatureContext, compared_names: Sequence[str]) -> RowBlocks:
    backend = context.backend
    table = rows.account_table
    account_columns = []
    for name, coding in context.encoding.accounts.items():
        account_columns += coding.encode_values(table[name], backend)
    compared_ids = [get_category_ids(backend, table[name]) for name in compared_names]
    activity = None
    if context.encoding.has_owners:
        activity = compute_owner_activity(
            backend,
            to_device_edges(backend, rows, context.encoding),
            owner_ids=get_category_ids(backend, table[OWNER]),
            windows=(context.time_scale, OWNER_LONG_WINDOW * context.time_scale),
            block_size=_get_block_size(backend),
        )

    def compute_block(block: slice) -> Array:
        src = backend.to_device(rows.src[block])
        dst = backend.to_device(rows.dst[block])
        columns = [column[accounts] for accounts in (src, dst) for column in account_columns]
        columns += [(ids[src] == ids[dst]) & (ids[src] != NO_CATEGORY_ID) for ids in compared_ids]
        values = _stack_columns(backend, columns, len(src))
        return values if activity is None else backend.xp.hstack([values, activity[block].reshape(len(src), -1)])

    return _iterate_blocks(backend, len(rows), compute_block)


def _count_earlier_payer_rows(backend: Backend, rows: Transactions, categories: pa.Array) -> Array:
    """Return per row the payer's strictly earlier rows with the same category. Missing values equal each other."""
    time = convert_time_column(rows.time, backend)[0]
    category_ids = get_category_ids(backend, categories)
    category_order = sort_rows(backend, category_ids, sort_rows(backend, time)[1])[1]
    pair_numbers, position = sort_pairs(backend, backend.to_device(rows.src), category_ids, category_order)
    return count_earlier_entries(backend, build_lists(backend, pair_numbers, position, time))


def _stack_columns(backend: Backend, columns: Sequence[Array], row_count: int) -> Array:
    output = backend.xp.empty((row_count, len(columns)), np.float32)
    for index, column in enumerate(columns):
        output[:, index] = column
    return output


def _iterate_blocks(backend: Backend, row_count: int, compute_block: Callable[[slice], Array]) -> RowBlocks:
    block_size = _get_block_size(backend)
    for start in range(0, row_count, block_size):
        stop = min(start + block_size, row_count)
        yield backend.xp.arange(start, stop, dtype=np.int32), compute_block(slice(start, stop))


def _get_block_size(backend: Backend) -> int:
    return min(backend.cache_block_row_count, MAX_TABLE_BLOCK_ROW_COUNT)
