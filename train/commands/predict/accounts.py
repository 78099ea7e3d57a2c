"""The alert table of `level=account`: one row per account, with its flagged transactions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ALERT_COLUMN_PREFIXES = ("typology", "signal_")  # copied from the account's highest-scored transaction


def group_by_account(table: pa.Table) -> pa.Table:
    """Return a row for each payer or payee in the transactions' alert `table`, by descending probability.

    An account is flagged if one of its transactions is, and has the highest of their probabilities.
    """
    payers, payees = (table[name].combine_chunks() for name in ("payer", "payee"))
    payer_ids = payers.indices.to_numpy()
    payee_ids = payees.indices.to_numpy()
    rows = np.concatenate([np.arange(len(table)), np.flatnonzero(payer_ids != payee_ids)])
    account_ids = np.concatenate([payer_ids, payee_ids[payer_ids != payee_ids]])
    probabilities = table["probability"].fill_null(-1).to_numpy()
    order = np.lexsort((rows, -probabilities[rows], account_ids))
    rows = rows[order]
    account_ids, starts, row_counts = np.unique(account_ids[order], return_index=True, return_counts=True)

    is_flagged = table["flag"].fill_null(0).to_numpy().astype(bool)[rows]
    flagged_counts = np.add.reduceat(is_flagged, starts, dtype=np.int64)
    offsets = np.append(0, flagged_counts.cumsum())
    top_rows = table.take(rows[starts])

    def join_flagged(name: str) -> pa.Array:
        texts = table[name].take(rows[is_flagged]).combine_chunks().cast(pa.string()).fill_null("")
        joined = pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), texts), " ")
        return pc.if_else(flagged_counts > 0, joined, None)

    columns = {
        "account": payers.dictionary.take(account_ids),
        "probability": top_rows["probability"],
        "flag": top_rows["flag"],
        "row_count": row_counts,
        "flagged_count": flagged_counts,
        "flagged_rows": join_flagged("row"),
    }
    if "id" in table.column_names:
        columns["flagged_ids"] = join_flagged("id")
    if "pending" in table.column_names:
        columns["pending_count"] = np.add.reduceat(table["pending"].to_numpy()[rows], starts, dtype=np.int64)
    columns |= {name: top_rows[name] for name in table.column_names if name.startswith(ALERT_COLUMN_PREFIXES)}
    return pa.table(columns).sort_by([("probability", "descending"), ("account", "ascending")])
