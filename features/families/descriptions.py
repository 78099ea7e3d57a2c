"""One sentence for each built-in feature family and each of its columns, from which the manual's reference is built.

The sentences describe a row at time t, in the past view and with the default windows. COLUMN_TERMS defines their terms.
"""

import re
from functools import cache

from amlbase.core.errors import AmlbaseError
from amlbase.features.encoding import (
    MAX_CATEGORY_COUNT,
    MIN_CATEGORY_OCCURRENCES,
    MISSING_CATEGORY_CODE,
    UNSEEN_CATEGORY_CODE,
)
from amlbase.features.families.delay_descriptions import build_delay_descriptions
from amlbase.features.families.history_descriptions import (
    DIRECTION_ADJECTIVES,
    ENDPOINT_ROLES,
    IF_NONE,
    build_history_descriptions,
    format_time_scales,
)
from amlbase.features.families.table_columns import OWNER_LONG_WINDOW
from amlbase.features.history.pairs import MAX_PAIR_ROW_COUNT
from amlbase.features.history.schemes import SCHEME_GFP_COLUMNS, SCHEME_WINDOW

COLUMN_TERMS = {
    "t": "The time of the row that is described.",
    "time scale": "The unit of all windows, caps and time constants: one day on AMLworld, and set by `time_scale`.",
    "earlier": "With a strictly earlier timestamp than t.",
    "age": "The time from an earlier row to t.",
    "value": "The amount paid, converted to the most frequent currency of the training rows.",
    "self-loop": "A row whose payer is its payee.",
    "new-pair row": "A row other than a self-loop that has no earlier row from its payer to its payee.",
    "score": "The probability that the first stage of the `stacked` model gives a row.",
}
FAMILY_DESCRIPTIONS = {
    "gfp": (
        "The graph features of Snap ML's Graph Feature Preprocessor: fans, degrees, scatter-gathers, cycles and vertex "
        "statistics. With `view=published`, windows follow Snap ML's queue, a row also sees the later rows of its "
        "batch, a pattern counts once for each row of the batch that completes it, no search is truncated, and time "
        "statistics are of timestamps instead of ages."
    ),
    "raw": "The row's own amounts, currencies and payment format.",
    "extra": "The columns of `dataset.extra`, and for each category the number of the payer's earlier rows with it.",
    "accounts": (
        "The account table's columns for the payer and the payee, whether their categories are equal, and the recent "
        "rows of their owners' other accounts."
    ),
    "history": (
        "Capped or exponentially decayed statistics of the earlier rows of the pair and of both accounts, and patterns "
        "on the graph of new-pair rows. They are the same in both views."
    ),
    "habits": (
        "Statistics of all earlier rows of the pair and of both accounts, without a window, and the row's value "
        "relative to them. They are the same in both views."
    ),
    "digits": "The last digits of the amount paid, which show round amounts and identify recurring ones.",
    "peers": (
        "How usual the row's currency, amount and counterparty are for its payer, the payer's bank and its owner. An "
        "account without an owner is its own, and the two columns of owners need an account table that has them."
    ),
    "scoring_window": (
        "Under a `scoring_delay`, statistics of the other rows from t until that delay later. They are sums, so the "
        "order of those rows has no effect."
    ),
    "label_history": (
        "Under a `label_delay`, statistics of the labels that have matured by t. A label matures that delay after its "
        "row, and at least a second after it. A test label never does."
    ),
    "amount": "The amount paid alone.",
    "row_extra": "The columns of `dataset.extra`, without anything from another row.",
    "score_aggregates": (
        "Aggregates of first-stage scores over earlier rows, which the `stacked` model computes for its second stage. "
        "Where the last rows of an account are selected, rows that equal an excluded one in time and score are "
        "excluded too."
    ),
}

CODED_VALUE_DESCRIPTION = (
    "the number, or the training median if it is missing; or the category's rank by frequency in training, from 0, "
    f"with {UNSEEN_CATEGORY_CODE} if it occurs there fewer than {MIN_CATEGORY_OCCURRENCES} times or is not among "
    f"the {MAX_CATEGORY_COUNT:,} most frequent, and {MISSING_CATEGORY_CODE} if it is missing"
)
MISSING_INDICATOR_DESCRIPTION = "is missing, else 0; the column exists only if it was missing in training"
# The families whose columns depend on the user's tables: per family, the meaning of each template of column names.
# NAME is a column of `dataset.extra`, or of the account table. The first template that matches a name applies.
COLUMN_TEMPLATES = {
    "extra": {
        "extra_NAME_earlier_for_payer": (
            "The number of the payer's earlier rows with this row's category in `NAME`; missing values count as equal."
        ),
        "extra_NAME_missing": f"1 if the row's number in `NAME` {MISSING_INDICATOR_DESCRIPTION}.",
        "extra_NAME": f"The row's `NAME`: {CODED_VALUE_DESCRIPTION}.",
    },
    "row_extra": {
        "row_extra_NAME_missing": "The same indicator as `extra_NAME_missing`, for `features=row`.",
        "row_extra_NAME": "The same value as `extra_NAME`, for `features=row`.",
    },
    "accounts": {
        "from_NAME_missing": f"1 if the payer's number in `NAME` {MISSING_INDICATOR_DESCRIPTION}.",
        "from_NAME": f"The payer's `NAME`: {CODED_VALUE_DESCRIPTION}.",
        "to_NAME_missing": f"1 if the payee's number in `NAME` {MISSING_INDICATOR_DESCRIPTION}.",
        "to_NAME": f"The payee's `NAME`: {CODED_VALUE_DESCRIPTION}.",
        "same_NAME": "1 if the payer and the payee have the same `NAME` and it is not missing, else 0.",
    },
}

FIRST_APPEARANCE_CODE = (
    f"in order of first appearance in training, from 0; {UNSEEN_CATEGORY_CODE} if it does not occur there"
)
RAW_DESCRIPTIONS = {
    "amount_paid": "The amount that the payer pays, in the payment currency.",
    "amount_received": "The amount that the payee receives, in the receiving currency.",
    "payment_currency": f"The code of the payment currency, {FIRST_APPEARANCE_CODE}.",
    "receiving_currency": f"The code of the receiving currency, {FIRST_APPEARANCE_CODE}.",
    "currencies_differ": "1 if the payment currency differs from the receiving currency, else 0.",
    "payment_format": f"The code of the payment format, {FIRST_APPEARANCE_CODE}.",
}

DIGIT_DESCRIPTIONS = {
    "amount_paid_cents": "The amount paid, rounded to cents, modulo 100 cents: 56 for 1,234.56.",
    "amount_paid_last_digits": "The amount paid, rounded to cents, modulo 10,000 cents: 3456 for 1,234.56.",
}

PEER_DESCRIPTIONS = {
    **{
        f"peer_{name}_currency_share": f"The fraction of the earlier rows paid by {payers} that are in this row's "
        f"payment currency; {IF_NONE}."
        for name, payers in (("payer", "the payer"), ("bank", "the payer's bank"), ("owner", "the payer's owner"))
    },
    **{
        f"peer_{role}_bank_share": f"The fraction of all earlier rows whose {role} has this {role}'s bank; {IF_NONE}."
        for role in ENDPOINT_ROLES
    },
    "peer_same_amount_count": (
        f"The number of the payer's earlier rows with an equal float32 amount paid, capped at {MAX_PAIR_ROW_COUNT}."
    ),
    "peer_owner_pair_count": (
        f"The number of earlier rows from the payer's owner to the payee's owner, capped at {MAX_PAIR_ROW_COUNT}."
    ),
}

GFP_PATTERN_COLUMN = re.compile(
    r"(?P<pattern>fan_in|fan_out|degree_in|degree_out|scatter_gather|temporal_cycle|cycle)"
    r"_(?P<min_size>\d+)(?:to(?P<max_size>\d+)|(?P<is_unbounded>plus))?"
)
GFP_STATISTIC_COLUMN = re.compile(
    r"(?P<endpoint>src|dst)_(?P<direction>out|in)_(?:(?P<count>fan|degree|ratio)"
    r"|(?P<quantity>time|amount|column\d+)_(?P<statistic>mean|sum|min|max|median|var|skew|kurt))"
)
SCATTER_GATHER_WINDOW = 1 / 4  # in time scales; the other GFP windows are one time scale
TRUNCATED_SEARCH_DESCRIPTION = "-1 if the search exceeded `search_width`"
GFP_PATTERN_DESCRIPTIONS = {
    "fan_in": "1 if the payee has {size} distinct payers among {star_rows}, else 0; 0 for a self-loop",
    "fan_out": "1 if the payer has {size} distinct payees among {star_rows}, else 0; 0 for a self-loop",
    "degree_in": "1 if the payee has {size} incoming rows among {star_rows}, else 0; 0 for a self-loop",
    "degree_out": "1 if the payer has {size} outgoing rows among {star_rows}, else 0; 0 for a self-loop",
    "scatter_gather": (
        "The number of scatter-gathers, in which one account pays another through {size} intermediate accounts, that "
        "this row completes with {rows}; " + TRUNCATED_SEARCH_DESCRIPTION
    ),
    "temporal_cycle": (
        "The number of simple cycles of {size} accounts, with strictly increasing times, that this row closes with "
        "{rows}; " + TRUNCATED_SEARCH_DESCRIPTION
    ),
    "cycle": (
        "The number of simple cycles of {size} accounts, with times in any order, that this row closes with {rows}; "
        + TRUNCATED_SEARCH_DESCRIPTION
    ),
}
GFP_STATISTIC_DESCRIPTIONS = {
    "fan": "The number of distinct counterparties in {rows}",
    "degree": "The number of {rows}",
    "ratio": "The number of rows per distinct counterparty in {rows}; 0 if there are none",
    "mean": "The mean of {quantity} of {rows}; 0 if there are none",
    "sum": "The sum of {quantity} of {rows}",
    "min": "The minimum of {quantity} of {rows}; 0 if there are none",
    "max": "The maximum of {quantity} of {rows}; 0 if there are none",
    "median": "The median of {quantity} of {rows}; 0 if there are none",
    "var": "The population variance of {quantity} of {rows}; 0 if there are none",
    "skew": "The skewness of {quantity} of {rows}; 0 if the variance is 0",
    "kurt": "The kurtosis (3 for a normal distribution) of {quantity} of {rows}; 0 if the variance is 0",
}


def describe_family(name: str) -> str:
    """Return the description of a built-in feature family, or of "score_aggregates".

    Raises:
        AmlbaseError: If `name` is neither.
    """
    if name not in FAMILY_DESCRIPTIONS:
        raise AmlbaseError(f"{name!r} is not a built-in feature family. Those are {', '.join(FAMILY_DESCRIPTIONS)}")
    return FAMILY_DESCRIPTIONS[name]


def describe_column(name: str) -> str:
    """Return one sentence that defines a column of a built-in family or of the score aggregates.

    GFP columns may have any bins and statistics. A column from the user's tables gets its sentence in COLUMN_TEMPLATES.

    Raises:
        AmlbaseError: If no built-in family can have a column `name`.
    """
    description = _build_fixed_descriptions().get(name) or _describe_table_column(name)
    if description:
        return description
    gfp_description = _describe_gfp_column(name, row_noun="rows", amounts="the amounts received")
    if gfp_description is None:
        raise AmlbaseError(f"{name!r} is not a column of a built-in feature family")
    return f"{gfp_description}."


@cache
def _build_fixed_descriptions() -> dict[str, str]:
    """Return the descriptions of the columns whose names depend on no setting and no table."""
    descriptions = RAW_DESCRIPTIONS | DIGIT_DESCRIPTIONS | PEER_DESCRIPTIONS | _build_owner_descriptions()
    descriptions |= build_history_descriptions() | build_delay_descriptions()
    for name in SCHEME_GFP_COLUMNS:
        description = _describe_gfp_column(name, "new-pair rows of this format", "the values", window=SCHEME_WINDOW)
        descriptions[f"scheme_{name}"] = f"{description}; 0 if this is not a new-pair row."
    return descriptions


def _build_owner_descriptions() -> dict[str, str]:
    descriptions = {}
    for prefix, role in (("from", "payer"), ("to", "payee")):
        for direction, adjective in DIRECTION_ADJECTIVES.items():
            for suffix, window in (("", 1), ("_long", OWNER_LONG_WINDOW)):
                rows = (
                    f"the {adjective} rows in [t - {format_time_scales(window)}, t) of the other accounts of the "
                    f"{role}'s owner; 0 if it has no owner."
                )
                descriptions[f"{prefix}_owner_other_payments_{direction}{suffix}"] = f"The number of {rows}"
                descriptions[f"{prefix}_owner_other_amount_{direction}{suffix}"] = (
                    f"The sum of the values, each rounded to two decimals, of {rows}"
                )
    return descriptions


def _describe_table_column(name: str) -> str | None:
    for templates in COLUMN_TEMPLATES.values():
        for template, description in templates.items():
            match = re.fullmatch(template.replace("NAME", "(.+)"), name, re.DOTALL)
            if match:
                return description.replace("NAME", match[1])
    return None


def _describe_gfp_column(name: str, row_noun: str, amounts: str, window: int | None = None) -> str | None:
    """Return a sentence without its period, or None. `window`, in time scales, replaces the default windows."""
    if match := GFP_PATTERN_COLUMN.fullmatch(name):
        duration = format_time_scales(window or (SCATTER_GATHER_WINDOW if match["pattern"] == "scatter_gather" else 1))
        return GFP_PATTERN_DESCRIPTIONS[match["pattern"]].format(
            size=_describe_bin(match),
            rows=f"{row_noun} in [t - {duration}, t)",
            star_rows=f"this row and the {row_noun} other than self-loops in (t - {duration}, t)",
        )
    if match := GFP_STATISTIC_COLUMN.fullmatch(name):
        role = "payer" if match["endpoint"] == "src" else "payee"
        is_row_direction = (match["endpoint"] == "src") == (match["direction"] == "out")
        adjective = DIRECTION_ADJECTIVES[match["direction"]]
        condition = "" if is_row_direction else " if it is a self-loop"
        rows = (
            f"the {role}'s {adjective} {row_noun} in [t - {format_time_scales(window or 1)}, t) "
            f"(plus this row{condition})"
        )
        quantity = match["quantity"] or ""
        quantities = {"time": "the ages in seconds", "amount": amounts}
        return GFP_STATISTIC_DESCRIPTIONS[match["count"] or match["statistic"]].format(
            quantity=quantities.get(quantity, f"input column {quantity.removeprefix('column')}"), rows=rows
        )
    return None


def _describe_bin(match: re.Match[str]) -> str:
    if match["is_unbounded"]:
        return f"{match['min_size']} or more"
    return f"{match['min_size']} to {match['max_size']}" if match["max_size"] else f"exactly {match['min_size']}"
