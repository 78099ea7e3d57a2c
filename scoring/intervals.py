"""95% confidence intervals for one model: for the coreset's sampling error, and for the finite test set."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, ndtri

from amlbase.scoring.coreset import POSITIVE_STRATUM, Coreset
from amlbase.scoring.metrics import ConfusionCounts, compute_f1

SIGNIFICANCE_LEVEL = 0.05
ROW_RESAMPLE_COUNT = 2_000


@dataclass(frozen=True, eq=False)
class StratifiedSample:
    """The false positives in a coreset, by stratum. All other counts are exact, since it holds every positive row."""

    population_sizes: np.ndarray  # (stratum_count,): negative test rows
    sample_sizes: np.ndarray  # (stratum_count,): sampled rows
    flagged_counts: np.ndarray  # (..., stratum_count): flagged sampled rows; leading axes index draws or runs

    @classmethod
    def from_coreset(cls, coreset: Coreset, flags: np.ndarray) -> "StratifiedSample":
        """Count `flags`, a boolean for each coreset row, in the strata of negative rows."""
        is_negative = coreset.strata != POSITIVE_STRATUM
        _, strata = np.unique(coreset.strata[is_negative], return_inverse=True)
        return cls(
            population_sizes=np.bincount(strata, coreset.weights[is_negative]).round().astype(int),
            sample_sizes=np.bincount(strata),
            flagged_counts=np.bincount(strata, flags[is_negative]).astype(int),
        )

    @property
    def weights(self) -> np.ndarray:
        """The inverse inclusion probability in each stratum."""
        return self.population_sizes / self.sample_sizes

    @property
    def estimate(self) -> np.ndarray:
        """The Horvitz-Thompson estimate of the number of false positives."""
        return (self.flagged_counts * self.weights).sum(axis=-1)

    @property
    def variance(self) -> np.ndarray:
        """The estimated variance of `estimate`, with the finite population correction."""
        unflagged_counts = self.sample_sizes - self.flagged_counts
        scaled_variances = self.flagged_counts * unflagged_counts / np.maximum(self.sample_sizes - 1, 1)
        return (self.weights * (self.weights - 1) * scaled_variances).sum(axis=-1)

    def compute_worst_case_bounds(self, run_count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return a lower and an upper bound on the number of false positives, valid for `run_count` runs at once.

        They sum the exact hypergeometric bounds of the strata with a Bonferroni correction, and assume nothing else.
        """
        lower = self.flagged_counts.copy()
        upper = self.flagged_counts.copy()
        subsampled_strata = np.flatnonzero(self.sample_sizes < self.population_sizes)
        for stratum in subsampled_strata:
            population_size = self.population_sizes[stratum]
            sample_size = self.sample_sizes[stratum]
            tail_probability = SIGNIFICANCE_LEVEL / (2 * run_count * len(subsampled_strata))
            counts, inverse = np.unique(self.flagged_counts[..., stratum], return_inverse=True)
            max_flagged = _find_upper_limits(population_size, sample_size, counts, tail_probability)
            max_unflagged = _find_upper_limits(population_size, sample_size, sample_size - counts, tail_probability)
            upper[..., stratum] = max_flagged[inverse]
            lower[..., stratum] = population_size - max_unflagged[inverse]
        return lower.sum(axis=-1), upper.sum(axis=-1)


def compute_bootstrap_f1_interval(counts: ConfusionCounts, row_count: int) -> tuple[float, float]:
    """Return the percentile bootstrap interval of F1 for a test set of `row_count` independent rows."""
    outcome_counts = np.array([counts.true_positives, counts.false_positives, counts.false_negatives])
    row_count = max(row_count, int(outcome_counts.sum()))  # unmatched flags are false positives without a row
    # Resampling rows is equivalent to a multinomial draw over the four outcomes.
    probabilities = np.append(outcome_counts, row_count - outcome_counts.sum()) / row_count
    resamples = np.random.default_rng(0).multinomial(row_count, probabilities, ROW_RESAMPLE_COUNT)
    true_positives, false_positives, false_negatives, _ = resamples.T
    f1 = compute_f1(true_positives, false_positives, false_negatives)
    lower, upper = np.quantile(f1, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2])
    return float(lower), float(upper)


def compute_wilson_intervals(rates: np.ndarray, row_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper Wilson bounds of binomial `rates` that were observed in `row_counts` rows."""
    z = ndtri(1 - SIGNIFICANCE_LEVEL / 2)
    center = rates + z**2 / (2 * row_counts)
    half_width = z * np.sqrt(rates * (1 - rates) / row_counts + (z / (2 * row_counts)) ** 2)
    scale = 1 + z**2 / row_counts
    return (center - half_width) / scale, (center + half_width) / scale


def _find_upper_limits(
    population_size: int, sample_size: int, observed_counts: np.ndarray, tail_probability: float
) -> np.ndarray:
    """Return for each observed count the largest population count at which its CDF is at least `tail_probability`."""
    low = observed_counts * population_size // sample_size
    high = population_size - (sample_size - observed_counts)
    while (low < high).any():
        middle = (low + high + 1) // 2
        is_plausible = _compute_lower_tail(observed_counts, population_size, middle, sample_size) >= tail_probability
        low = np.where(is_plausible, middle, low)
        high = np.where(is_plausible, high, middle - 1)
    return low


def _compute_lower_tail(
    observed_counts: np.ndarray, population_size: int, population_counts: np.ndarray, sample_size: int
) -> np.ndarray:
    """Return the hypergeometric CDF at `observed_counts`, which must not be above the mode.

    It replaces scipy.stats.hypergeom.cdf, because importing scipy.stats would add over half a second to a scoring.
    """
    pmf = np.exp(
        _compute_log_binomial(population_counts, observed_counts)
        + _compute_log_binomial(population_size - population_counts, sample_size - observed_counts)
        - _compute_log_binomial(population_size, sample_size)
    )
    # The terms decrease from the observed count downward, and are negligible beyond ten standard deviations.
    term_count = 30 + int(10 * np.sqrt(np.minimum(observed_counts, sample_size - observed_counts).max()))
    counts = observed_counts[:, None] - np.arange(term_count)
    successes = population_counts[:, None].astype(float)
    pmf_ratios = (  # pmf(count - 1) / pmf(count)
        counts
        * (population_size - successes - sample_size + counts)
        / ((successes - counts + 1) * (sample_size - counts + 1))
    )
    return pmf * (1 + np.cumprod(pmf_ratios, axis=1).sum(axis=1))


def _compute_log_binomial(n: np.ndarray | int, k: np.ndarray | int) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
