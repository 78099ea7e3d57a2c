"""The descriptions of the built-in feature families and their columns."""

import re

import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.features import GfpSettings
from amlbase.features.encoding import ColumnCoding, Encoding
from amlbase.features.families.descriptions import COLUMN_TEMPLATES, describe_column, describe_family
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.features.history.score_aggregates import SCORE_AGGREGATE_COLUMNS

CODINGS = {"channel": ColumnCoding(categories=["web"]), "balance": ColumnCoding(has_gaps=True)}
ENCODING = Encoding(categories={}, rates={}, extra=CODINGS, accounts=CODINGS, has_owners=True)
CUSTOM_GFP_PARAMS = {"fan_bins": [2, 4, 8], "vertex_stats_feats": list(range(11)), "vertex_stats_cols": [3, 4, 5]}


def get_columns(family_name, gfp_params=None):
    context = FeatureContext("past", ENCODING, GfpSettings.from_params(gfp_params), scoring_delay=0, label_delay=0)
    return FAMILY_FACTORIES[family_name](context).columns


@pytest.fixture(scope="module")
def descriptions():
    names = [name for family_name in FAMILY_FACTORIES for name in get_columns(family_name)]
    names += [*get_columns("gfp", CUSTOM_GFP_PARAMS), *SCORE_AGGREGATE_COLUMNS]
    return {name: describe_column(name) for name in names}


def test_every_column_has_distinct_description(descriptions):
    assert len(set(descriptions.values())) == len(descriptions)


def test_every_column_description_is_one_sentence(descriptions):
    assert [text for text in descriptions.values() if not text.endswith(".") or re.search(r"\. |[{}]", text)] == []


def test_every_family_has_distinct_description():
    names = [*FAMILY_FACTORIES, "score_aggregates"]
    assert len(set(map(describe_family, names))) == len(names)


@pytest.mark.parametrize("family_name", COLUMN_TEMPLATES)
def test_every_template_matches_a_column(family_name):
    for template in COLUMN_TEMPLATES[family_name]:
        assert {template.replace("NAME", name) for name in CODINGS} & set(get_columns(family_name)), template


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fan_in_3to4", "the payee has 3 to 4 distinct payers"),
        ("scatter_gather_3plus", "[t - 1/4 time scale, t)"),
        ("scheme_scatter_gather_3plus", "[t - 4 time scales, t)"),
        ("payer_out_count_6h", "T = 1/4 time scale"),
        ("pair_burst_short", "T = 1/256 time scale"),
        ("to_owner_other_amount_in_long", "incoming rows in [t - 7 time scales, t)"),
        ("extra_channel_earlier_for_payer", "category in `channel`"),
    ],
)
def test_description_reflects_name(name, expected):
    assert expected in describe_column(name)


@pytest.mark.parametrize("describe", [describe_column, describe_family])
def test_unknown_name_raises(describe):
    with pytest.raises(AmlbaseError, match="'payer_out_fan' is not a"):
        describe("payer_out_fan")
