"""AMLworld-Compact's coreset design and the validation in its scorers, reimplemented from their description."""

import json

import numpy as np

from amlbase.scoring.sampling.designs import build_hard_negative_design

MEMBERS = ["LightGBM+GFP", "XGBoost+GFP"]
SEEDS = [42, 123, 456, 789, 1011]


def draw_coreset(labels, scores, threshold, budget=None, seed=0):
    """Return a coreset with AMLworld-Compact's design, and by default with its budget of negative rows."""
    design = build_hard_negative_design(scores[labels == 0], threshold, budget or max(500, 2 * labels.sum()))
    return design.draw_coreset(labels, seed)


def check_coreset(export_directory, dataset, test_row_count, threshold=None, seeds=SEEDS):
    """Raise the error that upstream's `load_coreset` would. It fixes `threshold` only for the released datasets."""
    directory = export_directory / "extras" / dataset
    arrays = {
        name: np.load(directory / f"{name}.npy") for name in ("ht_subset_indices", "ht_weights", "labels", "typologies")
    }
    if abs(arrays["ht_weights"].sum() - test_row_count) > 1e-6:
        raise ValueError(f"The weights do not sum to {test_row_count}")
    probabilities = np.load(directory / "ensemble_probs_coreset.npy")
    evaluation = json.loads((directory / "scoring_metadata.json").read_text())["evaluation"]
    if (evaluation["members"], evaluation["seeds"]) != (MEMBERS, seeds):
        raise ValueError(f"The ensemble is not {MEMBERS} with seeds {seeds}")
    if threshold not in (None, evaluation["threshold"]):
        raise ValueError(f"The threshold is not {threshold}")
    _validate_probabilities(probabilities, arrays["labels"])


def check_full_test(export_directory, dataset, seeds=SEEDS):
    """Raise the error that upstream's scorer of the full test set would."""
    directory = export_directory / "ml_baselines/test_probs" / dataset
    labels = np.load(directory / "test_labels.npy")
    has_typologies = any(directory.glob("*/*_typ.npy"))
    for member in MEMBERS:
        for seed in seeds:
            _validate_probabilities(np.load(directory / member / f"seed_{seed}.npy"), labels)
            typology_files = ("test_typologies.npy", f"{member}/seed_{seed}_typ.npy")
            if has_typologies and {np.load(directory / name).shape for name in typology_files} != {labels.shape}:
                raise ValueError(f"{typology_files} do not both have shape {labels.shape}")
            metadata_path = export_directory / f"ml_baselines/weights/{dataset}/{member}/seed_{seed}_meta.json"
            metadata = json.loads(metadata_path.read_text())
            if (metadata["dataset"], metadata["method"], metadata["seed"]) != (dataset, member, seed):
                raise ValueError(f"{metadata_path} describes another run")


def _validate_probabilities(probabilities, labels):
    if probabilities.shape != labels.shape or not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError(f"Expected values from 0 to 1 with shape {labels.shape}")
