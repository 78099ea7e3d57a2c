"""The `Model` interface and the built-in models. Each model imports its library on first use."""

from amlbase.models.base import Model, Range, SearchSpace
from amlbase.models.boosting.lightgbm_model import LightGbm
from amlbase.models.boosting.stacked import Stacked
from amlbase.models.boosting.xgboost_model import XgBoost
from amlbase.models.built_in import BuiltInModel
from amlbase.models.data import Inputs, TrainingData
from amlbase.models.gnn.fraudgt.model import FraudGt
from amlbase.models.gnn.gcpal.model import Gcpal
from amlbase.models.gnn.multi_gnn.model import Gin, Pna
from amlbase.models.job import Job, SeedCache

# An ensemble sums its members' scores in this order, which is that of AMLworld-Compact.
MODELS: dict[str, type[BuiltInModel]] = {
    "lightgbm": LightGbm,
    "xgboost": XgBoost,
    "stacked": Stacked,
    "pna": Pna,
    "gcpal": Gcpal,
    "gin": Gin,
    "fraudgt": FraudGt,
}

__all__ = ["MODELS", "Inputs", "Job", "Model", "Range", "SearchSpace", "SeedCache", "TrainingData"]
