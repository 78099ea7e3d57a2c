"""A case as the text that a language model reads. The text is a published format, named by SERIALIZATION_VERSION.

Nothing in it reveals the target's position in the file. Accounts, banks and transfers are numbered within the case, and
times are relative to the target's, because in AMLworld both an account's number and the date predict the label.
"""

import json
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import DAY, HOUR, Transactions
from amlbase.train.export.cases.extraction import extract_case_rows

SERIALIZATION_VERSION = "targeted-prompts-v1"
TARGET_MARKER = "[TARGET]"
MIN_CASE_TOKENS = 400
MAX_CASE_TOKENS = 100_000
MAX_CATEGORY_NAME_LENGTH = 40
# Measured on cases with SmolLM2's tokenizer. Identifiers and numbers split into far shorter tokens than prose does.
BYTES_PER_TOKEN = 2.6  # except for digits, which are one token each
MIN_TRANSFER_TOKENS = 42
# Upper bounds on the tokens of the fixed text, without the digits of ids, so that a case fits when first rendered.
HEADER_AND_SUMMARY_TOKENS = 220
TOKENS_PER_TRANSFER = 15.5
TOKENS_PER_ACCOUNT = 9.5
TOKENS_PER_BANK = 18
IDS_PER_TRANSFER = 3  # the edge and its two accounts
IDS_PER_BANK = 3  # its node, and both endpoints of `belongs_to`


@dataclass(frozen=True, eq=False)
class Case:
    """A target transaction with the transactions around it.

    Attributes:
        target: The target's row index.
        text: The serialized case.
        rows: The row index of each edge id, from `e_1` on.
        accounts: The account index of each account id, from `acct_1` on.
    """

    target: int
    text: str
    rows: list[int]
    accounts: list[int]

    @property
    def token_count(self) -> int:
        """The estimated number of tokens in `text`."""
        return estimate_token_count(self.text)


class _Transfer(NamedTuple):
    """A row of a case. The field order makes transfers sort by time, then by rank."""

    time_offset: int  # seconds after the target
    rank: int  # 0 for the target; the token budget drops the highest first
    row: int
    src: int
    dst: int
    amount: float
    currency_suffix: str
    details: str


def build_cases(rows: Transactions, targets: np.ndarray, view: str, max_tokens: int, seed: int = 0) -> list[Case]:
    """Return a case for each of the row indices `targets`, with an estimated token count of at most `max_tokens`.

    Raises:
        AmlbaseError: If `max_tokens` is outside MIN_CASE_TOKENS to MAX_CASE_TOKENS.
    """
    if not MIN_CASE_TOKENS <= max_tokens <= MAX_CASE_TOKENS:
        raise AmlbaseError(f"tokens={max_tokens} is outside the range {MIN_CASE_TOKENS:,} to {MAX_CASE_TOKENS:,}")
    serializer = _CaseSerializer(rows, max_tokens)
    max_rows = max_tokens // MIN_TRANSFER_TOKENS
    return [serializer.build_case(case_rows) for case_rows in extract_case_rows(rows, targets, view, max_rows, seed)]


def estimate_token_count(text: str) -> int:
    """Return approximately how many tokens a language model's tokenizer makes of a case or prompt."""
    return math.ceil(_estimate_fractional_token_count(text))


def _estimate_fractional_token_count(text: str) -> float:
    """The estimate is not rounded, so that those of a text's substrings sum to that of the text."""
    content = text.encode()
    non_digit_count = len(content.translate(None, b"0123456789"))
    return len(content) - non_digit_count + non_digit_count / BYTES_PER_TOKEN


class _CaseSerializer:
    def __init__(self, rows: Transactions, max_tokens: int) -> None:
        self._rows = rows
        self._max_tokens = max_tokens
        self._currency_suffixes = [f" {_escape_name(name)}" if name else "" for name in rows.currencies]
        self._format_names = [_escape_name(name) if name else "Unknown" for name in rows.formats]
        bank_names = rows.accounts.to_pandas().str.replace(r"(?s)_.*", "", regex=True)
        self._account_banks = bank_names.factorize()[0].tolist() if (bank_names != "").any() else None

    def build_case(self, case_rows: np.ndarray) -> Case:
        """Serialize the longest prefix of `case_rows` that fits the token budget, and at least the target."""
        transfers = self._select_transfers(case_rows)
        case = self._render_case(transfers)
        while case.token_count > self._max_tokens and len(transfers) > 1:
            transfers.pop()
            case = self._render_case(transfers)
        return case

    def _select_transfers(self, case_rows: np.ndarray) -> list[_Transfer]:
        """Return the transfers of the longest prefix whose upper bound on the token count fits the budget."""
        rows = self._rows
        target = case_rows[0]
        has_banks = self._account_banks is not None
        tokens_per_account = TOKENS_PER_ACCOUNT + (TOKENS_PER_BANK if has_banks else 0)
        ids_per_account = 1 + (IDS_PER_BANK if has_banks else 0)
        fields = (rows.src, rows.dst, rows.amount_paid, rows.payment_currency, rows.payment_format)
        columns = [rows.time[case_rows] - rows.time[target], case_rows, *(values[case_rows] for values in fields)]
        records = zip(*(column.tolist() for column in columns), strict=True)
        transfers: list[_Transfer] = []
        accounts: set[int] = set()
        token_count: float = HEADER_AND_SUMMARY_TOKENS
        for rank, (time_offset, row, src, dst, amount, currency, payment_format) in enumerate(records):
            currency_suffix = self._currency_suffixes[currency]
            details = (
                f"amount_paid: {_format_amount(amount)}{currency_suffix} via: {self._format_names[payment_format]} "
                f"timestamp: {_format_time_offset(time_offset)}"
            )
            if row == target:
                details += self._format_receipt(row)
            accounts.update((src, dst))
            token_count += TOKENS_PER_TRANSFER + _estimate_fractional_token_count(details)
            id_count = IDS_PER_TRANSFER * (rank + 1) + ids_per_account * len(accounts)
            id_digit_count = id_count * len(str(max(rank + 1, len(accounts))))
            if transfers and token_count + tokens_per_account * len(accounts) + id_digit_count > self._max_tokens:
                break
            transfers.append(_Transfer(time_offset, rank, row, src, dst, amount, currency_suffix, details))
        return transfers

    def _format_receipt(self, row: int) -> str:
        text = f" amount_received: {_format_amount(float(self._rows.amount_received[row]))}"
        currency_suffix = self._currency_suffixes[self._rows.receiving_currency[row]]
        return f"{text} receiving_currency:{currency_suffix}" if currency_suffix else text

    def _render_case(self, transfers: list[_Transfer]) -> Case:
        accounts = list(dict.fromkeys(account for transfer in transfers for account in (transfer.src, transfer.dst)))
        account_ids = {account: f"acct_{number}" for number, account in enumerate(accounts, 1)}
        node_lines = [f"- {account_id} (type: Account)" for account_id in account_ids.values()]
        edge_lines = []
        if self._account_banks is not None:
            bank_ids: dict[int, str] = {}
            for account, account_id in account_ids.items():
                bank_id = bank_ids.setdefault(self._account_banks[account], f"bank_{len(bank_ids) + 1}")
                edge_lines.append(f"- {account_id} belongs_to {bank_id}")
            node_lines += [f"- {bank_id} (type: Bank)" for bank_id in bank_ids.values()]
        target = transfers[0]
        sorted_transfers = sorted(transfers)
        for number, transfer in enumerate(sorted_transfers, 1):
            edge_id = f"e_{number} {TARGET_MARKER}" if transfer is target else f"e_{number}"
            endpoints = f"{account_ids[transfer.src]} transfers_to {account_ids[transfer.dst]}"
            edge_lines.append(f"- edge_id: {edge_id} {endpoints} {transfer.details}")
        lines = [
            "=== Transaction Subgraph ===",
            f"Serialization version: {SERIALIZATION_VERSION}",
            f"Target transaction ID: e_{sorted_transfers.index(target) + 1}",
            f"Target source account: {account_ids[target.src]}",
            f"Target destination account: {account_ids[target.dst]}",
            "\n**Nodes:**",
            *node_lines,
            "\n**Edges:**",
            *edge_lines,
            "\nSUMMARY STATISTICS:",
            *(f"  {name}: {value}" for name, value in _summarize_transfers(transfers, account_ids).items()),
        ]
        edge_rows = [transfer.row for transfer in sorted_transfers]
        return Case(target=target.row, text="\n".join(lines), rows=edge_rows, accounts=accounts)


def _summarize_transfers(transfers: list[_Transfer], account_ids: dict[int, str]) -> dict[str, object]:
    volumes: defaultdict[str, float] = defaultdict(float)
    for transfer in transfers:
        volumes[transfer.currency_suffix] += transfer.amount
    volume_texts = [f"{_format_amount(round(volume, 6))}{suffix}" for suffix, volume in volumes.items()]
    first_offset = min(transfers).time_offset
    last_offset = max(transfers).time_offset
    top_payer, max_out_degree = Counter(transfer.src for transfer in transfers).most_common(1)[0]
    top_payee, max_in_degree = Counter(transfer.dst for transfer in transfers).most_common(1)[0]
    return {
        "Total transactions": len(transfers),
        "Unique accounts": len(account_ids),
        "Total paid volume": ", ".join(volume_texts),
        "Start timestamp": _format_time_offset(first_offset),
        "End timestamp": _format_time_offset(last_offset),
        "Elapsed time": f"{last_offset - first_offset} seconds",
        "Max out-degree": f"{max_out_degree} (node: {account_ids[top_payer]})",
        "Max in-degree": f"{max_in_degree} (node: {account_ids[top_payee]})",
    }


def _format_amount(amount: float) -> str:
    """Return the amount with two decimals, or with all its digits if two would round it."""
    text = f"{amount:.2f}"
    return text if float(text) == amount else np.format_float_positional(amount)


def _format_time_offset(seconds: int) -> str:
    """Return `T`, or text such as `T-2d 03:15`, with seconds only if they are not zero."""
    if seconds == 0:
        return "T"
    duration = abs(seconds)
    clock = f"{duration % DAY // HOUR:02}:{duration % HOUR // 60:02}"
    if duration % 60:
        clock += f":{duration % 60:02}"
    return f"T{'-' if seconds < 0 else '+'}{duration // DAY}d {clock}"


def _escape_name(name: str) -> str:
    """Quote a user's currency or format unless it is up to three alphanumeric words, so it cannot end its line."""
    if re.fullmatch(r"[^\W_]+([ /_-][^\W_]+){0,2}", name) and len(name) <= MAX_CATEGORY_NAME_LENGTH:
        return name
    return json.dumps(name[:MAX_CATEGORY_NAME_LENGTH]).replace(TARGET_MARKER, TARGET_MARKER.lower())
