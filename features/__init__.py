"""Model inputs computed from a ledger: the feature families and the graphs of the neural networks."""

from typing import TYPE_CHECKING, Any

from amlbase.features.gfp.batch import gfp_signals
from amlbase.features.gfp_settings import GFP_COLUMNS, GfpSettings

if TYPE_CHECKING:
    from amlbase.features.gfp.stream.preprocessor import GraphFeaturePreprocessor

__all__ = ["GFP_COLUMNS", "GfpSettings", "GraphFeaturePreprocessor", "gfp_signals"]


def __getattr__(name: str) -> Any:
    """Import `GraphFeaturePreprocessor` on first use, because scikit-learn is slow to import."""
    if name != "GraphFeaturePreprocessor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from amlbase.features.gfp.stream.preprocessor import GraphFeaturePreprocessor

    return GraphFeaturePreprocessor
