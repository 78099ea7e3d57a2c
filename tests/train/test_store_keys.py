"""A change of any setting or input changes the key of every artifact that depends on it."""

from dataclasses import fields
from functools import cache

import pytest

from amlbase.core.settings import flatten_settings, merge_settings
from amlbase.features.gfp_settings import DEFAULT_GFP_PARAMS
from amlbase.models import MODELS
from amlbase.train.commands.features import compute_parquet_key
from amlbase.train.commands.run import RunConfig
from amlbase.train.config.compose import compose_values
from amlbase.train.config.model_specs import get_default_settings, parse_model_specs
from amlbase.train.config.schema import parse_config
from amlbase.train.config.settings import DataSettings, ExportSettings, FitSettings
from amlbase.train.export.plan import plan_export
from amlbase.train.stages.coresets import compute_coreset_key
from amlbase.train.stages.dataset import load_dataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.operating_point import get_threshold_rule
from amlbase.train.stages.runs import compute_data_key, compute_run_keys
from support.ledgers import read_csv_frame, write_demo_files

LABEL_DEPENDENTS = {"shared", "run", "export"}
FEATURE_DEPENDENTS = LABEL_DEPENDENTS | {"matrix", "parquet"}
ROW_DEPENDENTS = FEATURE_DEPENDENTS | {"coreset"}
SETTING_DEPENDENTS = [
    ({"split": "day"}, LABEL_DEPENDENTS | {"coreset"}),
    ({"split": "file"}, ROW_DEPENDENTS),
    ({"cuts": [0.5, 0.8]}, LABEL_DEPENDENTS),
    ({"cuts": [0.6, 0.9]}, LABEL_DEPENDENTS | {"coreset"}),
    ({"view": "published"}, FEATURE_DEPENDENTS),
    ({"features": "history"}, FEATURE_DEPENDENTS),
    ({"without": "fan"}, FEATURE_DEPENDENTS),
    ({"time_scale": "2d"}, FEATURE_DEPENDENTS),
    ({"view": "published", "time_origin": "first_row"}, FEATURE_DEPENDENTS),
    ({"gfp.fan_tw": 600}, FEATURE_DEPENDENTS),
    ({"scoring_delay": "1h"}, FEATURE_DEPENDENTS),
    ({"label_delay": "1h"}, FEATURE_DEPENDENTS),
    ({"dataset.name": "Y"}, {"export"}),
    ({"dataset.patterns": None}, LABEL_DEPENDENTS),
    ({"dataset.bipartite": True}, ROW_DEPENDENTS),
    ({"dataset.extra": ["From Bank"]}, FEATURE_DEPENDENTS),
    ({"dataset.columns.amount_paid": "Amount Received"}, ROW_DEPENDENTS),
    ({"seeds": [7]}, {"run", "export"}),
    ({"models": ["xgboost", "lightgbm"]}, {"export"}),
    ({"threshold_rule": "grid"}, {"export"}),
    ({"alerts_per_day": 5}, {"export"}),
    ({"target_precision": 0.5}, {"export"}),
    ({"ensemble": "weighted"}, {"export"}),
    ({"references": False}, {"export"}),
]
UNHASHED_OVERRIDES = {
    "data_dir": "other_data",
    "store": "other_store",
    "out": "other_out",
    "device": "cpu",
    "threads": 3,
    "logger": "tensorboard",
    "mixed_versions": True,
}
# Valid values for the parameters that cannot be negated or incremented.
CHANGED_GFP_VALUES = {"vertex_stats_cols": [4], "vertex_stats_feats": [0, 3], "max_no_edges": 50, "lc-cycle_len": 12}


def compute_artifact_keys(values):
    """Return the key of each artifact type under the config `values`."""
    config = parse_config("run", RunConfig, values)
    specs = config.selection.specs
    dataset = load_dataset(config.data)
    features = StoredFeatures(dataset.training)
    run_keys = compute_run_keys(features, specs, config.selection.selected_seeds)
    threshold_rule = get_threshold_rule(config.fit, dataset.training)
    return {
        "matrix": features.compute_key(dataset.training.families),
        "parquet": compute_parquet_key(dataset.raw, features),
        "shared": compute_data_key(features, specs[0].model),
        "run": next(iter(run_keys.values())),
        "export": plan_export(dataset, features, specs, run_keys, threshold_rule, config.export).key,
        "coreset": compute_coreset_key(dataset),
    }


def change_gfp_value(name):
    """Return a valid value of the GFP parameter `name` that differs from its default."""
    default = DEFAULT_GFP_PARAMS[name]
    if name.endswith("_bins"):
        return [2, 4, 9]
    if name in CHANGED_GFP_VALUES:
        return CHANGED_GFP_VALUES[name]
    return not default if isinstance(default, bool) else (default or 100_000) + 1


def change_number(value):
    """Return another value of the same type that is valid for any model setting."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return 2 * value or 1
    return value / 2 + 0.123


def replace_cell(table, row, column, value):
    table = table.copy()
    table.loc[row, column] = value
    return table


@pytest.fixture(scope="module")
def base_values(tmp_path_factory):
    """The config values of `run` on a DataFrame of 3,000 rows."""
    transactions_path, patterns_path = write_demo_files(tmp_path_factory.mktemp("keys"), 3_000)
    overrides = {
        "dataset": "file",
        "dataset.name": "X",
        "dataset.path": read_csv_frame(transactions_path),
        "dataset.patterns": patterns_path,
        "models": ["xgboost"],
        "seeds": [1],
    }
    return compose_values("run", RunConfig, overrides)


@pytest.fixture(scope="module")
def table(base_values):
    return base_values["dataset"]["path"]


@pytest.fixture(scope="module")
def features(base_values):
    return StoredFeatures(load_dataset(parse_config("run", RunConfig, base_values).data).training)


@pytest.fixture(scope="module")
def find_changed_artifacts(base_values):
    """A function that returns the artifact types whose keys `overrides` change, starting from `view`."""
    get_base_keys = cache(lambda view: compute_artifact_keys(base_values | {"view": view}))

    def compare_keys(overrides, view="past"):
        keys = compute_artifact_keys(merge_settings(base_values | {"view": view}, overrides))
        return {artifact_type for artifact_type, key in get_base_keys(view).items() if keys[artifact_type] != key}

    return compare_keys


@pytest.mark.parametrize(
    ("overrides", "dependents"), SETTING_DEPENDENTS, ids=[str(overrides) for overrides, _ in SETTING_DEPENDENTS]
)
def test_setting_changes_dependent_keys(overrides, dependents, find_changed_artifacts):
    assert find_changed_artifacts(overrides) >= dependents


@pytest.mark.parametrize(("view", "expected"), [("published", FEATURE_DEPENDENTS), ("past", set())])
def test_time_origin_changes_only_published_keys(view, expected, find_changed_artifacts):
    assert find_changed_artifacts({"time_origin": "first_row"}, view) == expected


def test_unhashed_settings_change_no_key(find_changed_artifacts):
    assert not find_changed_artifacts(UNHASHED_OVERRIDES)


def test_every_shared_setting_has_test_case():
    hashed_keys = {key.partition(".")[0] for overrides, _ in SETTING_DEPENDENTS for key in overrides}
    all_keys = {field.name for group in (DataSettings, FitSettings, ExportSettings) for field in fields(group)}
    assert all_keys <= {*hashed_keys, *UNHASHED_OVERRIDES, "coreset"}


@pytest.mark.parametrize("name", DEFAULT_GFP_PARAMS)
def test_gfp_parameter_changes_feature_keys(name, find_changed_artifacts):
    view = "past" if name == "search_width" else "published"  # only the past view truncates a search
    expected = set() if name == "cycle_work_limit" else FEATURE_DEPENDENTS  # it can stop a run, but changes no value
    assert find_changed_artifacts({f"gfp.{name}": change_gfp_value(name)}, view) == expected


@pytest.mark.parametrize("model", MODELS)
def test_each_model_setting_gives_distinct_run_key(model, features):
    def compute_run_key(overrides):
        specs = parse_model_specs([model], {model: merge_settings({}, overrides)})
        return compute_run_keys(features, specs, [1])[model, 1]

    run_keys = [compute_run_key({})]
    for name, default in flatten_settings(get_default_settings(model)).items():
        if isinstance(default, int | float):
            run_keys.append(compute_run_key({name: change_number(default)}))
    assert len(set(run_keys)) == len(run_keys) > 1


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("Timestamp", "2022/09/01 00:59"),
        ("From Bank", 99),
        ("To Bank", 99),
        ("Amount Paid", 99),
        ("Amount Received", 99),
        ("Account", "ABC"),
        ("Account.1", "ABC"),
        ("Payment Currency", "ABC"),
        ("Receiving Currency", "ABC"),
        ("Payment Format", "ABC"),
    ],
)
def test_cell_changes_all_keys(column, value, table, find_changed_artifacts):
    # Renaming an account that occurs only once would leave the graph unchanged.
    has_repeated_accounts = table["Account"].duplicated(keep=False) & table["Account.1"].duplicated(keep=False)
    edited_table = replace_cell(table, table.index[has_repeated_accounts][0], column, value)
    assert find_changed_artifacts({"dataset.path": edited_table}) == ROW_DEPENDENTS


@pytest.mark.parametrize(
    ("time_rank", "expected"),
    [pytest.param(0, LABEL_DEPENDENTS, id="training"), pytest.param(-1, {"export", "coreset"}, id="test")],
)
def test_label_changes_dependent_keys(time_rank, expected, table, find_changed_artifacts):
    negative_rows = table[table["Is Laundering"] == 0].sort_values("Timestamp").index
    edited_table = replace_cell(table, negative_rows[time_rank], "Is Laundering", 1)
    assert find_changed_artifacts({"dataset.path": edited_table}) == expected


def test_stable_sort_changes_only_file_order_keys(table, find_changed_artifacts):
    sorted_table = table.sort_values("Timestamp", kind="stable")
    assert find_changed_artifacts({"dataset.path": sorted_table}) == {"parquet", "export", "coreset"}


def test_reversing_rows_changes_all_keys(table, find_changed_artifacts):
    assert find_changed_artifacts({"dataset.path": table[::-1]}) == ROW_DEPENDENTS
