"""A fingerprint changes with any of the user's code that a model can reach, and not with an upgrade of amlbase."""

import importlib
import pkgutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from amlbase import FeatureFamily, Model
from amlbase.core.code_hashing import modules
from amlbase.features import gfp_signals
from amlbase.features.families.registry import exclude_column_groups
from amlbase.ledger import read_ledger
from amlbase.models import Range, SearchSpace
from amlbase.models.scikit_learn.estimator import Estimator
from amlbase.train.config.fingerprint import compute_fingerprint, compute_release_0_2_fingerprint

PACKAGE_SOURCES = {
    "__init__": "",
    "helper": "FACTOR = {factor}\ndef scale(x): return x * FACTOR",
    "middle": "from . import helper\ndef scale(x): return helper.scale(x)",
    "lazy": "def scale(x):\n from .helper import scale\n return scale(x)",
}
# Each case is the header of the model's module and the body of its method.
STATIC_IMPORTS = [
    ("", "import custom.helper; return custom.helper.scale(1)"),
    ("", "import custom.helper as h; return h.FACTOR"),
    ("", "from custom.helper import scale; return scale(1)"),
    ("", "from custom import helper; return helper.scale(1)"),
    ("", "from . import middle; return middle.scale(1)"),
    ("import custom.helper", "return custom.helper.scale(1)"),
    ("from custom import middle", "return middle.scale(1)"),
    ("from custom.lazy import scale", "return scale(1)"),
    ("import numpy, custom.helper\nf = numpy.vectorize(custom.helper.scale)", "return f(1)"),
    ("import types, custom.helper\nn = types.SimpleNamespace(f=custom.helper.scale)", "return n.f(1)"),
    ("import types, custom.helper\nn = types.SimpleNamespace(f=lambda: custom.helper.FACTOR)", "return n.f()"),
    ("import custom.helper\nclass T:\n def __getitem__(self, x): return custom.helper.scale(x)", "return T()[1]"),
]
REFLECTION = ("import custom.helper", "return getattr(getattr(custom, 'hel' + 'per'), 'scale')(1)")
DYNAMIC_IMPORTS = [
    ("import importlib", "return importlib.import_module('custom.helper').FACTOR"),
    ("from importlib import import_module as load", "return load('custom.helper').FACTOR"),
    ("", "return __import__('custom.helper').helper.FACTOR"),
    ("import sys, custom.helper", "return sys.modules['custom.helper'].FACTOR"),
    ("from custom.helper import FACTOR", "return globals()['FACTOR']"),
    ("from custom.helper import FACTOR", "return eval('FACTOR')"),
]

# Stored run keys depend on the digests below. None of these values contains bytecode, which differs between Pythons.
PUBLIC_NAME_DIGESTS = {
    "amlbase": "e61dcacd0abefc3d2e1d",
    "amlbase.AmlbaseError": "a0211bd6916fd58e48b4",
    "amlbase.FeatureFamily": "f40e36bfef8ca4ddab3e",
    "amlbase.GraphFeaturePreprocessor": "e9d688d4c4d9e35af0e0",
    "amlbase.Inputs": "e9879658c430a130ce4b",
    "amlbase.Model": "6c8e1599e873dfbf591c",
    "amlbase.Model.fit": "e83fcb828ca7919aa77a",
    "amlbase.TrainingData": "5cc169fd5eefd8d750a1",
    "amlbase.Transactions": "7c641c3bf370b5caec7a",
    "amlbase.compare": "28234baa6699cca6fde2",
    "amlbase.features": "844a76652c86a81222a9",
    "amlbase.features.GFP_COLUMNS": "4b79a62c1f3fb7170b29",
    "amlbase.features.GfpSettings": "c1aa55270ffc96d3ce25",
    "amlbase.features.gfp_signals": "1fc54d10f3cc78103e6d",
    "amlbase.ledger": "764f41b7125fa0e5b8c7",
    "amlbase.ledger.Ledger": "67f7379edadf42a0f580",
    "amlbase.ledger.Split": "ed591293486b1f871c1d",
    "amlbase.ledger.TYPOLOGIES": "28fd0adc08bee4005337",
    "amlbase.ledger.read_ledger": "b51a7b326e3ba9465daa",
    "amlbase.ledger.split_rows": "602f172bc92994321d01",
    "amlbase.load": "a87e88093a82c57d566d",
    "amlbase.models.Job": "cf96bbc447d37d9b340a",
    "amlbase.models.Range": "37d22134518607888644",
    "amlbase.models.SearchSpace": "fb4fba773153b6ccbfac",
    "amlbase.predict": "15cb626ea12bb4d5204b",
    "amlbase.run": "1cf404124a6896779b3e",
}
FAMILY = FeatureFamily("F", ["a", "b"], read_ledger)
CONTAINERS = {
    "array": np.arange(3, dtype=np.int64),
    "set": {"a", "b"},
    "partial": partial(gfp_signals, view="past"),
    "list": [None, 1.5],
}
VALUE_DIGESTS = [
    pytest.param(Estimator(None), "5a3591da342c3f1cce59", id="estimator"),
    pytest.param(FAMILY, "0f2e04f754500ac6a5c6", id="family"),
    pytest.param(SearchSpace({"depth": Range(1, 8)}), "575229a118b460cc273d", id="search space"),
    pytest.param(type("Custom", (Model,), {"depth": 3, "__module__": "custom"}), "a18ba4253fb2ad44efb2", id="subclass"),
    pytest.param(CONTAINERS, "670463ab4bfe308d9e2b", id="containers"),
]


def unload_custom_package():
    for name in [name for name in sys.modules if name.partition(".")[0] == "custom"]:
        del sys.modules[name]


@pytest.fixture
def load_model(monkeypatch):
    """A function that writes and imports the package `custom`, and returns an instance of its model."""
    Path("custom").mkdir()
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_and_import_model(header, body, factor=1):
        for name, source in PACKAGE_SOURCES.items():
            Path(f"custom/{name}.py").write_text(source.format(factor=factor))
        Path("custom/model.py").write_text(f"{header}\nclass Model:\n def predict(self): {body}")
        unload_custom_package()
        importlib.invalidate_caches()
        return importlib.import_module("custom.model").Model()

    yield write_and_import_model
    unload_custom_package()


@pytest.mark.parametrize(("header", "body"), [*STATIC_IMPORTS, REFLECTION])
def test_fingerprint_changes_only_with_helper_code(header, body, load_model):
    model = load_model(header, body)
    original = compute_fingerprint(model)
    assert model.predict() == 1
    assert compute_fingerprint(model) == original
    assert compute_fingerprint(load_model(header, body)) == original
    assert compute_fingerprint(load_model(header, body, factor=2)) != original


@pytest.mark.parametrize(("header", "body"), DYNAMIC_IMPORTS)
def test_dynamically_loaded_code_never_matches(header, body, load_model):
    model = load_model(header, body)
    assert model.predict() == 1
    assert compute_fingerprint(model) != compute_fingerprint(model)


@pytest.mark.parametrize(("header", "body"), DYNAMIC_IMPORTS)
def test_release_0_2_fingerprint_ignores_dynamic_code(header, body, load_model):
    model = load_model(header, body)
    assert compute_release_0_2_fingerprint(model) == compute_release_0_2_fingerprint(model)
    assert compute_release_0_2_fingerprint(model) != compute_fingerprint(model)


def test_fingerprint_covers_installed_package_of_model(load_model, monkeypatch):
    for name in ("INSTALL_DIRECTORIES", "SITE_DIRECTORIES"):
        monkeypatch.setattr(modules, name, (*getattr(modules, name), str(Path.cwd())))

    def compute_installed_fingerprint(factor):
        load_model("import amlbase\nclass Installed(amlbase.Model):\n fit = predict = None", "pass", factor)
        return compute_fingerprint(sys.modules["custom.model"].Installed())

    original = compute_installed_fingerprint(factor=1)
    assert compute_installed_fingerprint(factor=1) == original
    assert compute_installed_fingerprint(factor=2) != original


@pytest.mark.parametrize("body", ["import not_installed", "self.network.eval()", "os.path.join(sys.prefix)"])
def test_static_code_is_not_mistaken_for_dynamic(body, load_model):
    model = load_model("import os, sys", body)
    assert compute_fingerprint(model) == compute_fingerprint(model)


def test_fingerprint_covers_family_with_excluded_column():
    families = [FeatureFamily("F", ["a", "b"], compute) for compute in (lambda rows: 1, lambda rows: 2)]
    assert len({compute_fingerprint(exclude_column_groups(family, ["a"]).compute) for family in families}) == 2


@pytest.mark.parametrize(("name", "expected"), PUBLIC_NAME_DIGESTS.items())
def test_public_name_keeps_its_released_digest(name, expected):
    value = pkgutil.resolve_name(name)
    assert compute_fingerprint(value) == compute_release_0_2_fingerprint(value) == expected


@pytest.mark.parametrize(("value", "expected"), VALUE_DIGESTS)
def test_value_keeps_its_released_digest(value, expected):
    assert compute_fingerprint(value) == compute_release_0_2_fingerprint(value) == expected


def test_family_with_excluded_column_keeps_its_digest():
    """The digest depends on the name of the inner function, and on the values and order of its free variables."""
    compute = exclude_column_groups(FAMILY, ["a"]).compute
    assert compute_fingerprint(compute) == "cf24472d668f7d6f3940"
    assert compute_release_0_2_fingerprint(compute) == "3c635c998344a8422737"
