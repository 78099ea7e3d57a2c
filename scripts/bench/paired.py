"""The coverage of the paired 95% interval in simulations with correlated rows and noisy seeds."""

import argparse

from support.paired_simulation import SimulationSettings, measure_coverage

SIMULATIONS = (
    SimulationSettings(),
    SimulationSettings(separation_sd=0),
    SimulationSettings(separation_sd=0.4),
    SimulationSettings(seed_count=3),
    SimulationSettings(mean_pattern_size=1),
)


def main() -> None:
    """Print the coverage for F1 and average precision in each simulation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial_count", type=int, nargs="?", default=1_000)
    trial_count = parser.parse_args().trial_count
    for settings in SIMULATIONS:
        print(settings, "covers F1 and average precision:", measure_coverage(settings, trial_count), flush=True)
    ungrouped_coverage = measure_coverage(SimulationSettings(separation_sd=0), trial_count, uses_groups=False)
    print("Resampling single rows instead of groups:", ungrouped_coverage)


if __name__ == "__main__":
    main()
