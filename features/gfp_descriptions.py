"""One sentence for each GFP parameter, from which the reference page is generated."""

from amlbase.features.gfp_settings import MAX_GFP_BATCH_SIZE, PAPER_WINDOWS, VERTEX_STATISTICS
from amlbase.ledger import DAY, HOUR

# Per pattern family: what it counts, and the unit of a pattern's size.
PATTERN_DESCRIPTIONS = {
    "fan": ("fan-in and fan-out patterns", "distinct neighbors"),
    "degree": ("degree-in and degree-out patterns", "edges"),
    "scatter-gather": ("scatter-gather patterns", "intermediate accounts"),
    "temp-cycle": ("temporal cycles", "edges"),
    "lc-cycle": ("length-constrained cycles", "edges"),
}


def _format_default_window(name: str) -> str:
    window = PAPER_WINDOWS[name]
    unit = "day" if window % DAY == 0 else "hour"
    count = window // (DAY if unit == "day" else HOUR)
    return f"unset means {count} {unit}{'s' if count > 1 else ''} at a `time_scale` of one day"


def _describe_pattern_params() -> dict[str, str]:
    descriptions = {}
    for family, (patterns, size_unit) in PATTERN_DESCRIPTIONS.items():
        descriptions[family] = f"Whether to count {patterns}."
        descriptions[f"{family}_tw"] = f"The window of {patterns} in seconds; {_format_default_window(f'{family}_tw')}."
        descriptions[f"{family}_bins"] = (
            f"The maximum number of {size_unit} in each histogram bin of {patterns}, in increasing order; "
            "the last bin also counts all larger patterns."
        )
    return descriptions


GFP_PARAM_DESCRIPTIONS: dict[str, str] = {
    "batch_size": f"The number of rows that the published view scores together, at most {MAX_GFP_BATCH_SIZE:,}.",
    "max_no_edges": "The maximum number of earlier edges that the graph keeps, or -1 for no limit.",
    "time_window": (
        "The window of the vertex statistics in seconds, which in the published view also truncates the pattern "
        f"windows if it is set; -1 means the longest pattern window, and {_format_default_window('time_window')}."
    ),
    "vertex_stats": "Whether to compute statistics of the outgoing and incoming edges of both accounts.",
    "vertex_stats_tw": (
        "The window of mean, sum, variance, skew and kurtosis in seconds, if it is shorter than `time_window`; "
        f"{_format_default_window('vertex_stats_tw')}, or the longest other window if that is longer."
    ),
    "vertex_stats_cols": (
        "The input columns whose statistics are computed: 3 is the time, 4 the amount, and 5 and above are the "
        "numeric extra columns."
    ),
    "vertex_stats_feats": (
        "The vertex statistics to compute, by index: "
        f"{', '.join(f'{index} {name}' for index, name in enumerate(VERTEX_STATISTICS))}."
    ),
    **_describe_pattern_params(),
    "lc-cycle_len": "The maximum number of edges of a length-constrained cycle.",
    "cycle_work_limit": (
        "The number of edges that the long cycle searches of the published view may visit in total before the run "
        "stops with an error."
    ),
    "search_width": (
        "The maximum number of paths of one length that the past view follows for a row; counts that need more are -1."
    ),
}
