"""Fast, leak-free anti-money-laundering baselines. Each name is imported when it is first used."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from amlbase.core.errors import AmlbaseError
    from amlbase.features.family import FeatureFamily
    from amlbase.features.gfp.stream.preprocessor import GraphFeaturePreprocessor
    from amlbase.ledger import Transactions
    from amlbase.models import Inputs, Model, TrainingData
    from amlbase.train.api import backtest, compare, load, predict, run

_MODULES = {
    "AmlbaseError": "core.errors",
    "FeatureFamily": "features.family",
    "GraphFeaturePreprocessor": "features.gfp.stream.preprocessor",
    "Inputs": "models",
    "Model": "models",
    "TrainingData": "models",
    "Transactions": "ledger",
    "backtest": "train.api",
    "compare": "train.api",
    "load": "train.api",
    "predict": "train.api",
    "run": "train.api",
}
__all__ = [
    "AmlbaseError",
    "FeatureFamily",
    "GraphFeaturePreprocessor",
    "Inputs",
    "Model",
    "TrainingData",
    "Transactions",
    "backtest",
    "compare",
    "load",
    "predict",
    "run",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())  # or Python would print our warnings by itself


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
