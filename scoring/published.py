"""Published reference values: AMLworld-Compact's test sets, and the F1 scores of papers on the AMLworld files."""

from typing import NamedTuple


class ReleasedDataset(NamedTuple):
    """The threshold, the test set and the checksums that AMLworld-Compact released for one dataset."""

    threshold: float
    test_rows: range  # indices in the file
    test_labels_sha256: str
    coreset_sha256: dict[str, str]  # by file name


class PublishedTable(NamedTuple):
    """The F1 scores of one paper."""

    source: str
    split: str
    f1: dict[str, tuple[str, ...]]  # by model, in percent, for a prefix of AMLWORLD_DATASETS


HUB_REPOSITORY = "typhoon-ai/AMLworldCompactEval"
INHERITED_RULE = "inherited from AMLworld-Compact, which chose it on test labels for a three-member ensemble"
RELEASES = {
    "HI-Small": ReleasedDataset(
        threshold=0.8,
        test_rows=range(4_062_676, 5_078_345),
        test_labels_sha256="b309e585afbed9b55ed346adc37a25bd986fbf1c6782024c0b3208968bd1ee5a",
        coreset_sha256={
            "ht_subset_indices.npy": "a4eb047b6bb35df72814c79b229b665572f01013321a92ae07c61ee1811eb70c",
            "ht_weights.npy": "ec85ecc2ef1c81cca31361afab04a66395478244586edb35ddcef0723c6dcac9",
            "labels.npy": "017256cd1ca7391cb56f0cd34e383b46e891df7f19dc13bc80564a08e6877c99",
            "construction_probs_coreset.npy": "35fa27b0eb390326d9fbcf7a3b468957fec379821aa17fae9eebbbd4d41b9f9b",
        },
    ),
    "LI-Small": ReleasedDataset(
        threshold=0.48,
        test_rows=range(5_539_239, 6_924_049),
        test_labels_sha256="fb30a47ab4979633aea3f42b298d81d58d5b4779919c9991bbe82b77d676102e",
        coreset_sha256={
            "ht_subset_indices.npy": "cef7e4aeb4c81efaed6febf194c64b04102666bf0790de5e3b96cf2bfa1d2330",
            "ht_weights.npy": "dbf54684c4b99e63de98011e25603c1180540ab493d5e7293e797403debc57e0",
            "labels.npy": "b62d1fd5586e2d4225166892d0e071d13e2bce8a79e1be5719c3d15a36b7c540",
            "construction_probs_coreset.npy": "476e57d6965faae193cadbf79e03bf3f1581875e6af954e60fc3ee0de532c21c",
        },
    ),
}
# The ensemble's model names in results.json: at its validation threshold, and at AMLworld-Compact's.
ENSEMBLE = "ensemble"
ENSEMBLE_AT_INHERITED = "ensemble at the inherited threshold"
AMLWORLD_DATASETS = ("HI-Small", "LI-Small", "HI-Medium", "LI-Medium", "HI-Large", "LI-Large")
# All of these results were obtained with look-ahead.
PUBLISHED_TABLES = (
    PublishedTable(
        source="AMLworld-Compact",
        split="file",
        f1={
            "LightGBM+GFP": ("65.7 ± 1.2", "27.5 ± 0.5"),
            "XGBoost+GFP": ("67.7 ± 0.3", "28.6 ± 0.3"),
            ENSEMBLE_AT_INHERITED: ("68.1", "28.6"),
        },
    ),
    PublishedTable(
        source="Blanuša et al., 2024",
        split="time",
        f1={
            "LightGBM": ("21.3 ± 0.3", "2.1 ± 0.8", "18.6", "3.3", "24.5", "4.0"),
            "XGBoost": ("19.8 ± 0.9", "0.2 ± 0.2", "20.1", "0.4", "10.6", "0.0"),
            "LightGBM+GFP": ("62.9 ± 0.3", "20.8 ± 1.5", "59.5", "24.7", "58.0", "23.7"),
            "XGBoost+GFP": ("63.2 ± 0.2", "27.3 ± 0.7", "65.7", "31.0", "42.7", "24.2"),
        },
    ),
    PublishedTable(
        source="Altman et al., 2023",
        split="day",
        f1={
            "GIN": ("28.7 ± 1.1", "7.9 ± 2.8", "42.3", "3.9"),
            "GIN+EU": ("47.7 ± 7.9", "20.6 ± 2.4", "49.3", "6.2"),
            "PNA": ("56.8 ± 2.4", "16.5 ± 1.5", "59.7", "27.7"),
        },
    ),
    PublishedTable(
        source="Egressy et al., 2024",
        split="day",
        f1={"Multi-GIN+EU": ("64.8 ± 1.2", "26.9 ± 6.6"), "Multi-PNA+EU": ("68.2 ± 2.7", "33.1 ± 2.6", "66.5")},
    ),
    PublishedTable(
        source="Bilgi and Atasu, 2026",
        split="day",
        f1={"MEGA-GIN": ("70.8",), "MEGA-PNA": ("74.0 ± 1.6", "46.3", "78.3", "49.4", "77.0", "38.3")},
    ),
    PublishedTable(
        source="Lin et al., 2024",
        split="day",
        f1={
            "FraudGT": ("69.7 ± 1.6", "28.7 ± 2.1", "62.4", "24.0", "54.4", "11.0"),
            "FraudGT+Reverse": ("64.8 ± 2.0", "33.0 ± 3.2", "66.4", "27.0", "65.1", "19.2"),
            "PE-FraudGT": ("76.4 ± 1.5", "45.8 ± 1.1", "74.2", "43.5", "68.6", "30.4"),
            "Multi-FraudGT": ("76.1 ± 1.0", "47.0 ± 2.2", "75.9", "44.1", "73.3", "37.4"),
        },
    ),
)


def get_published_f1(dataset: str, split: str | None, view: str | None, features: str | None) -> dict[str, str]:
    """Return the F1 and its source, by the model's name in the literature, for results with the same protocol.

    The papers list results of split=time and split=day in one table, so either split returns both, and the text names
    a split that differs from `split`.
    """
    if dataset not in AMLWORLD_DATASETS or view != "published":
        return {}
    dataset_index = AMLWORLD_DATASETS.index(dataset)
    f1_by_model = {}
    for table in PUBLISHED_TABLES:
        if (split == "file") != (table.split == "file"):
            continue
        source = table.source if table.split == split else f"{table.source}, split={table.split}"
        for model, values in table.f1.items():
            if dataset_index < len(values) and (model != ENSEMBLE_AT_INHERITED or features == "gfp"):
                f1_by_model[model] = f"{values[dataset_index]} ({source})"
    return f1_by_model
