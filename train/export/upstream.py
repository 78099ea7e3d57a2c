"""The two files with which AMLworld-Compact's own scorers accept an export of any dataset."""

from itertools import permutations
from pathlib import Path

import yaml

from amlbase.core.serialization import save_json
from amlbase.scoring.coreset import INDICES_FILE, LABELS_FILE, WEIGHTS_FILE
from amlbase.scoring.sampling.designs import BUDGET_MULTIPLIERS, DEFAULT_DRAW_COUNT
from amlbase.train.export.builder import NewExport
from amlbase.train.export.layout import CORESET_TYPOLOGIES_FILE

CONFIG_FILE = "upstream/config.yaml"
PROTOCOL_FILE = "upstream/protocol.json"
# Their config loader requires every key, also those that no scorer uses.
UNUSED_KEYS = {
    "construction_members": [],
    "construction_thresholds": {},
    "coreset_draws": [],
    "serialisation": dict.fromkeys(("k_hop", "max_neighbours_per_hop")),
    "coreset": dict.fromkeys(("benign_multiplier", "hard_neg_ratio", "hard_neg_threshold_frac")),
    "rubric": {"steps": [], "n_traces": None, "seed": None},
    "llm": {"models": {}} | dict.fromkeys(("max_tokens", "vllm_base_url", "vllm_api_key")),
    "judges": {"providers": [], "models": {}, "column_prefix": {}, "api_key_env": {}}
    | dict.fromkeys(("deepseek_base_url", "max_trace_chars", "max_attempts")),
}


def write_upstream_files(export: NewExport, directory: Path) -> None:
    """Write both files below `directory`. Their paths are relative to the export, so that it can be moved."""
    dataset = export.layout.dataset
    ensemble = export.ensemble
    assert export.ground_truth.labels is not None
    config = {
        "datasets": [dataset],
        "n_test_full": {dataset: len(export.ground_truth.labels)},
        "n_coreset": {dataset: len(export.coreset.indices)},
        # Their metrics module cannot be imported without a threshold for HI-Small.
        "ml_thresholds": {"HI-Small": 0.8, dataset: float(export.scorer_threshold)},
        "seeds": ensemble.seeds,
        "ensemble_members": ensemble.members,
        "promptings": ["ICL-FS", "ICL-ZS", "ICL-V"],
        "sources": {
            "coreset_dir": "extras",
            "dataset_repo": None,  # it must be absolute, so AMLC_DATASET provides it
            "coreset_arrays": [INDICES_FILE, WEIGHTS_FILE, LABELS_FILE, CORESET_TYPOLOGIES_FILE],
            **dict.fromkeys(("kaggle_dataset", "code_repo", "paper")),
        },
    }
    protocol = {
        "datasets": [dataset],
        "directions": list(permutations(export.members, 2)),
        "benign_budget_multipliers": BUDGET_MULTIPLIERS,
        "scope": "Each member of this export builds the strata in turn, and each other member is scored on the draws.",
        "model_seeds": ensemble.seeds,
        "samplers": ["uniform_ht", "difficulty_ht", "hard_terciles_ht"],
        "draws_per_configuration": DEFAULT_DRAW_COUNT,
    }
    header = "# Run upstream's scorers from the export's own directory, with AMLC_DATASET=$PWD.\n"
    text = yaml.safe_dump(config | UNUSED_KEYS, sort_keys=False, default_flow_style=None)
    (directory / CONFIG_FILE).parent.mkdir(exist_ok=True)
    (directory / CONFIG_FILE).write_text(header + text, "utf-8")
    save_json(directory / PROTOCOL_FILE, protocol)
