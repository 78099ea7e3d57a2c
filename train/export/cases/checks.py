"""Parses a case's text and compares it with the transactions, so that an incorrect case is never written."""

import re

import numpy as np

from amlbase.ledger import DAY, HOUR, Transactions
from amlbase.train.export.cases.text import TARGET_MARKER, Case

TRANSFER_LINE_PATTERN = re.compile(
    rf"^- edge_id: e_(?P<edge_id>\d+)(?P<marker> {re.escape(TARGET_MARKER)})?"
    r" acct_(?P<src>\d+) transfers_to acct_(?P<dst>\d+) amount_paid: (?P<amount>[\d.]+).*"
    r" timestamp: T(?:(?P<sign>[+-])(?P<days>\d+)d (?P<hours>\d\d):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?)?"
    r"(?: amount_received: .*)?$",
    re.MULTILINE,
)
ACCOUNT_LINE_PATTERN = re.compile(r"^- acct_(\d+) \(type: Account\)$", re.MULTILINE)
LABEL_FIELD_PATTERN = re.compile(r"\n[- ]*(?:label|illicit|is.laundering|typology|ht_weight)", re.IGNORECASE)


def check_case(case: Case, rows: Transactions, view: str, max_tokens: int) -> dict[str, bool]:
    """Return whether the case passes each check. The keys are column names of the exported `cases.csv`."""
    text = case.text
    case_rows = np.array(case.rows)
    transfers = list(TRANSFER_LINE_PATTERN.finditer(text))
    target = transfers[case.rows.index(case.target)]
    target_header = f"Target transaction ID: e_{target['edge_id']}\nTarget source account: acct_{target['src']}\n"
    account_numbers = [transfer[endpoint] for endpoint in ("src", "dst") for transfer in transfers]
    accounts = [case.accounts[int(number) - 1] for number in account_numbers]
    expected_accounts = [*rows.src[case_rows].tolist(), *rows.dst[case_rows].tolist()]
    amounts = [float(transfer["amount"]) for transfer in transfers]
    time_offsets = [_parse_time_offset(transfer) for transfer in transfers]
    expected_time_offsets = (rows.time[case_rows] - rows.time[case.target]).tolist()
    return {
        "target_marked_once": text.count(TARGET_MARKER) == 1 and target["marker"] is not None,
        "target_named": target_header in text,
        "accounts_listed": set(ACCOUNT_LINE_PATTERN.findall(text)) == set(account_numbers),
        "edge_ids_unique": len({transfer["edge_id"] for transfer in transfers})
        == len(transfers)
        == len(set(case.rows)),
        "count_agrees": f"Total transactions: {len(transfers)}\n" in text,
        "transfers_match_rows": accounts == expected_accounts and amounts == rows.amount_paid[case_rows].tolist(),
        "times_agree": time_offsets == expected_time_offsets == sorted(time_offsets),
        "view_respected": view != "past" or sum(offset >= 0 for offset in time_offsets) == 1,
        "no_label_field": not LABEL_FIELD_PATTERN.search(text),
        "within_budget": case.token_count <= max_tokens or len(transfers) == 1,
    }


def _parse_time_offset(transfer: re.Match[str]) -> int:
    """Return the seconds from the target to the transfer."""
    sign, days, hours, minutes, seconds = transfer.group("sign", "days", "hours", "minutes", "seconds")
    if sign is None:
        return 0
    duration = int(days) * DAY + int(hours) * HOUR + int(minutes) * 60 + int(seconds or 0)
    return -duration if sign == "-" else duration
