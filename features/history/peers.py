"""The `peers` family: how usual a row's currency, amount and counterparty are for its payer, its bank and its owner.

The first rows of a laundering pattern have no earlier pattern row to be linked to, but often pay in a currency that the
payer does not use. Every column is a fraction or a capped count of strictly earlier rows, so none reveals the date.
"""

from functools import partial

import numpy as np
import pyarrow.compute as pc

from amlbase.core.backend import Array, Backend
from amlbase.features.edges import convert_time_column
from amlbase.features.encoding import NO_CATEGORY_ID, get_category_ids
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.history.flagged_lists import choose_history_backend, compute_fractions
from amlbase.features.history.pairs import MAX_PAIR_ROW_COUNT
from amlbase.features.temporal_index import build_lists, count_earlier_entries, sort_pairs, sort_rows
from amlbase.ledger import Transactions
from amlbase.ledger.transactions import OWNER

PEERS = "peers"
PEER_COLUMNS = (
    "peer_payer_currency_share",
    "peer_bank_currency_share",
    "peer_payer_bank_share",
    "peer_payee_bank_share",
    "peer_same_amount_count",
)
OWNER_PEER_COLUMNS = ("peer_owner_currency_share", "peer_owner_pair_count")


def create_peers_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the PEER_COLUMNS and, if the accounts have owners, the OWNER_PEER_COLUMNS."""
    has_owners = context.encoding.has_owners

    def compute_blocks(rows: Transactions) -> RowBlocks:
        if len(rows):
            backend = choose_history_backend(context, len(rows))
            yield backend.xp.arange(len(rows)), _compute_columns(backend, rows, has_owners)

    return FeatureFamily(PEERS, PEER_COLUMNS + (OWNER_PEER_COLUMNS if has_owners else ()), compute_blocks)


def _compute_columns(backend: Backend, rows: Transactions, has_owners: bool) -> Array:
    xp = backend.xp
    src = backend.to_device(rows.src)
    dst = backend.to_device(rows.dst)
    time = convert_time_column(rows.time, backend)[0]
    time_order = sort_rows(backend, time)[1]
    currencies = backend.to_device(rows.payment_currency).astype(np.int32)
    banks = get_category_ids(backend, pc.replace_substring_regex(rows.accounts, "(?s)_.*", "").dictionary_encode())

    def count_earlier(ids: Array, minor_ids: Array | None = None) -> Array:
        """Return per row the number of strictly earlier rows with the same id, or with the same two ids."""
        if minor_ids is None:
            vertex, position = sort_rows(backend, ids, time_order)
        else:
            vertex, position = sort_pairs(backend, ids, minor_ids, sort_rows(backend, minor_ids, time_order)[1])
        return count_earlier_entries(backend, build_lists(backend, vertex, position, time))

    def compute_currency_fraction(ids: Array) -> Array:
        return compute_fractions(backend, count_earlier(ids, currencies), count_earlier(ids))

    def compute_bank_fraction(accounts: Array) -> Array:
        return compute_fractions(backend, count_earlier(banks.take(accounts)), all_counts)

    def count_capped(ids: Array, minor_ids: Array) -> Array:
        return xp.minimum(count_earlier(ids, minor_ids), MAX_PAIR_ROW_COUNT).astype(np.float32)

    all_counts = count_earlier(xp.zeros(len(src), np.int32))
    amount_bits = xp.abs(backend.to_device(rows.amount_paid)).astype(np.float32).view(np.int32)
    jobs = [
        partial(compute_currency_fraction, src),
        partial(compute_currency_fraction, banks.take(src)),
        partial(compute_bank_fraction, src),
        partial(compute_bank_fraction, dst),
        partial(count_capped, src, amount_bits),
    ]
    if has_owners:
        owners = get_category_ids(backend, rows.account_table[OWNER])
        own_ids = int(owners.max()) + 1 + xp.arange(len(owners), dtype=np.int32)  # for accounts without an owner
        owners = xp.where(owners != NO_CATEGORY_ID, owners, own_ids)
        jobs += [
            partial(compute_currency_fraction, owners.take(src)),
            partial(count_capped, owners.take(src), owners.take(dst)),
        ]
    return xp.stack(backend.run_concurrently(*jobs, row_count=len(src)), axis=1)
