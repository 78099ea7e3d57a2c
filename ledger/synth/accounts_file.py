"""The demo dataset's account table, with the columns of AMLworld's.

Owners and their types are sampled independently of the labels, so they carry no information on laundering.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from amlbase.ledger.io.account_table import AMLWORLD_ACCOUNTS_HEADER
from amlbase.ledger.transactions import Transactions

ACCOUNTS_PER_OWNER = 518_581 / 166_207  # as in HI-Small
OWNER_TYPES = ("Corporation", "Partnership", "Sole Proprietorship", "Individual")
COUNTRIES = ("Portugal", "Germany", "France", "China", "Japan", "India", "UK", "Canada", "Brazil", "Israel")
FIRST_OWNER_ID = 0x800010000


def write_demo_account_table(transactions: Transactions, path: Path, seed: int = 0) -> None:
    """Write a CSV file with one row for each account of the demo dataset `transactions`."""
    rng = np.random.default_rng([seed, 1])  # independent of the transactions' random stream
    accounts = transactions.accounts.to_pandas().str.split("_", expand=True).set_axis(["bank", "number"], axis=1)
    banks = accounts["bank"].astype(int)
    owner_count = int(len(accounts) / ACCOUNTS_PER_OWNER)
    owners = pd.Series((rng.random(len(accounts)) ** 2 * owner_count).astype(int))  # a few own many accounts
    columns = {
        "Bank Name": np.array(COUNTRIES)[banks % len(COUNTRIES)] + (" Bank #" + accounts["bank"]),
        "Bank ID": banks,
        "Account Number": accounts["number"],
        "Entity ID": (FIRST_OWNER_ID + 16 * owners).map("{:09X}".format),
        "Entity Name": rng.choice(OWNER_TYPES, owner_count)[owners] + (" #" + owners.astype(str)),
    }
    pd.DataFrame(columns).to_csv(path, columns=AMLWORLD_ACCOUNTS_HEADER, index=False)
