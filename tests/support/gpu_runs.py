"""Settings and results of `amlbase run` on the simulated GPU."""

from pathlib import Path

from support.commands import load_results

# A GPU kernel of the networks has one task per column, which is slow on the CPU.
_SCHEDULE_OVERRIDES = ("epochs=1", "min_steps=10", "gpu_batch_size=128", "draws_per_illicit_row=0.01")
SMALL_NETWORK_OVERRIDES = [
    *(f"{model}.schedule.{override}" for model in ("pna", "gcpal", "fraudgt") for override in _SCHEDULE_OVERRIDES),
    "pna.width=5",
    "pna.recent_neighbours=2",
    "fraudgt.width=8",
    "fraudgt.recent_neighbours=2",
    "gcpal.width=8",
    "gcpal.pretraining.rows=1000",
]


def load_stage_devices(report_directory):
    """Return the device of each stage of a scored export, by stage name."""
    return {stage["stage"]: stage["device"] for stage in load_results(Path(report_directory))["provenance"]["stages"]}
