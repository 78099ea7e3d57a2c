"""The paths within an export, whose file tree is the one that AMLworld-Compact's scorer reads."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from amlbase.scoring.coreset import METADATA_FILE, WEIGHTS_FILE

# In `coreset_directory`.
ENSEMBLE_PROBABILITIES_FILE = "ensemble_probs_coreset.npy"
CORESET_FEATURES_FILE = "features_gfp.npz"
CORESET_TYPOLOGIES_FILE = "typologies.npy"
# In `test_directory`.
TEST_LABELS_FILE = "test_labels.npy"
TEST_TYPOLOGIES_FILE = "test_typologies.npy"
TEST_IDS_FILE = "test_ids.parquet"
FILE_METADATA_FILE = "file.json"
EXAMPLES_FILE = "examples.json"
# In the root.
RESULTS_FILE = "results.json"
LOCK_FILE = ".amlbase-lock"


@dataclass(frozen=True)
class ExportLayout:
    """The paths of one dataset below `root`. A `member` is a model's title."""

    root: Path
    dataset: str

    @classmethod
    def find_all(cls, root: Path) -> list[Self]:
        """Return a layout for each dataset that has a coreset or test labels below `root`."""
        paths = [*root.glob(f"extras/*/{WEIGHTS_FILE}"), *root.glob(f"ml_baselines/test_probs/*/{TEST_LABELS_FILE}")]
        return [cls(root, name) for name in sorted({path.parent.name for path in paths})]

    @property
    def reference_layout(self) -> Self:
        """The same tree for the reference models, one level down, where AMLworld-Compact's scorers do not look."""
        return replace(self, root=self.root / "reference")

    @property
    def coreset_directory(self) -> Path:
        return self.root / "extras" / self.dataset

    @property
    def test_directory(self) -> Path:
        return self.root / "ml_baselines/test_probs" / self.dataset

    @property
    def validation_directory(self) -> Path:
        return self.root / "validation" / self.dataset

    @property
    def scoring_metadata_path(self) -> Path:
        return self.coreset_directory / METADATA_FILE

    @property
    def optional_ground_truth_paths(self) -> dict[str, Path]:
        """By field of `GroundTruth`, the arrays that AMLworld-Compact and earlier exports may lack."""
        return {
            "file_rows": self.test_directory / "test_rows.npy",
            "times": self.test_directory / "test_times.npy",
            "payers": self.test_directory / "test_payers.npy",
            "payees": self.test_directory / "test_payees.npy",
            "is_in_tail": self.test_directory / "test_tail.npy",
            "groups": self.test_directory / "test_groups.npy",
            "basic_naive_bayes_score": self.test_directory / "test_plain_resemblance.npy",
            "naive_bayes_score": self.test_directory / "test_resemblance.npy",
            "account_illicit_rate": self.test_directory / "test_exposure.npy",
            "validation_labels": self.validation_directory / "labels.npy",
            "validation_rows": self.validation_directory / "rows.npy",
        }

    def get_weights_directory(self, member: str) -> Path:
        return self.root / "ml_baselines/weights" / self.dataset / member

    def get_meta_path(self, member: str, seed: int) -> Path:
        return self.get_weights_directory(member) / f"seed_{seed}_meta.json"

    def get_test_scores_path(self, member: str, seed: int) -> Path:
        return self.test_directory / member / f"seed_{seed}.npy"

    def get_typologies_path(self, member: str, seed: int) -> Path:
        return self.test_directory / member / f"seed_{seed}_typ.npy"

    def get_validation_scores_path(self, member: str, seed: int) -> Path:
        return self.validation_directory / member / f"seed_{seed}.npy"

    def get_curve_path(self, member: str, seed: int) -> Path:
        return self.validation_directory / member / f"seed_{seed}_curve.csv"
