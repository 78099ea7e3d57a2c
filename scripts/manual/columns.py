"""The section on the feature sets, the families and their columns."""

from collections.abc import Iterable

from amlbase.features import GfpSettings
from amlbase.features.encoding import Encoding
from amlbase.features.families.descriptions import COLUMN_TEMPLATES, COLUMN_TERMS, describe_column, describe_family
from amlbase.features.families.registry import COLUMN_GROUPS, FAMILIES_BY_FEATURE_SET, FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.features.history.score_aggregates import SCORE_AGGREGATE_COLUMNS
from manual.markdown import format_names, format_paragraph, format_table


def build_column_blocks() -> list[str]:
    """Return the tables of feature sets, column groups and terms, and then a section per family."""
    feature_set_rows = [[f"`{name}`", format_names(families)] for name, families in FAMILIES_BY_FEATURE_SET.items()]
    group_rows = [[f"`{name}`", format_names(patterns)] for name, patterns in COLUMN_GROUPS.items()]
    blocks = [
        "## Feature columns",
        "`features=` takes a feature set, which is a list of families.",
        format_table(("Feature set", "Families"), feature_set_rows),
        "`without=` takes a family, a column or one of these groups.",
        format_table(("Group", "Columns"), group_rows),
        "The meanings below hold under `view=past` with the default windows, and use these terms.",
        format_table(("Term", "Definition"), COLUMN_TERMS.items()),
    ]
    # Without extra or account columns, only the columns that COLUMN_TEMPLATES does not cover remain.
    encoding = Encoding(categories={}, rates={}, extra={}, accounts={}, has_owners=True)
    context = FeatureContext(
        view="past", encoding=encoding, gfp=GfpSettings.from_params(), scoring_delay=0, label_delay=0
    )
    for name, create_family in FAMILY_FACTORIES.items():
        blocks += _build_family_blocks(name, create_family(context).columns)
    return blocks + _build_family_blocks("score_aggregates", SCORE_AGGREGATE_COLUMNS)


def _build_family_blocks(family_name: str, columns: Iterable[str]) -> list[str]:
    meanings = COLUMN_TEMPLATES.get(family_name, {}) | {name: describe_column(name) for name in columns}
    return [
        f"### `{family_name}` columns",
        format_paragraph(describe_family(family_name)),
        format_table(("Column", "Meaning"), [[f"`{name}`", meaning] for name, meaning in meanings.items()]),
    ]
