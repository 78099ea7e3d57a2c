"""The descriptions of the columns of the `scoring_window` and `label_history` families.

See `descriptions.py` for the terms that they use.
"""

from amlbase.features.families.history_descriptions import (
    ENDPOINT_ROLES,
    IF_NONE,
    NamedDescriptions,
    format_time_scales,
)
from amlbase.features.history.label_history import LABEL_WINDOWS, MAX_LABEL_WINDOW, NEIGHBOR_WINDOW_NAMES


def build_delay_descriptions() -> dict[str, str]:
    """Return one sentence per column of both families."""
    groups = (_describe_window_columns(), *map(_describe_label_columns, ENDPOINT_ROLES))
    descriptions = {name: f"{description}." for group in groups for name, description in group}
    pair_description = "The number of matured positive rows between the two accounts, in either direction."
    return descriptions | {"label_pair_positives": pair_description}


def _describe_window_columns() -> NamedDescriptions:
    subjects = {"pair": "rows from the payer to the payee", "reverse_pair": "rows from the payee to the payer"}
    for role in ENDPOINT_ROLES:
        subjects[f"{role}_out"] = f"rows from the {role} to another account"
        subjects[f"{role}_in"] = f"rows to the {role} from another account"
        subjects[f"{role}_self_loops"] = f"self-loops of the {role}"
    for group, subject in subjects.items():
        rows = f"the other {subject} in [t, t + `scoring_delay`]"
        yield f"window_{group}_count", f"The number of {rows}"
        yield f"window_{group}_value", f"The sum of the values, each rounded to two decimals, of {rows}"
        yield f"window_{group}_value_vs_mean", f"(1 + this row's value) / (1 + the mean value of {rows}); {IF_NONE}"


def _describe_label_columns(role: str) -> NamedDescriptions:
    prefix = f"label_{role}_positive"
    rows = f"the {role}'s rows, in either direction,"
    for name, length in LABEL_WINDOWS.items():
        matured = f"whose label matured in (t - {format_time_scales(length)}, t]"
        yield f"{prefix}s_{name}", f"The number of positives among {rows} {matured}"
        yield f"{prefix}_rate_{name}", f"The fraction of positives among {rows} {matured}; {IF_NONE}"
    yield f"{prefix}_rate", f"The fraction of positives among {rows} whose label has matured; {IF_NONE}"
    cap = format_time_scales(MAX_LABEL_WINDOW)
    yield f"{prefix}_idle", f"The time since the {role}'s latest positive label matured, capped at {cap}; {IF_NONE}"
    partners = f"the {role}'s counterparties in earlier rows that have a matured positive row"
    for name in NEIGHBOR_WINDOW_NAMES:
        window = f"(t - {format_time_scales(LABEL_WINDOWS[name])}, t]"
        yield f"{prefix}_partners_{name}", f"The number of {partners}, where both first held at a time in {window}"
    yield f"{prefix}_partner_share", f"The fraction of {partners}; -1 if it has no counterparty"
