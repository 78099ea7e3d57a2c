"""XGBoost on the simulated GPU. The CPU computes everything, and each booster stores the device that was requested."""

import json

import xgboost
from xgboost.core import XGBoostError

from support.gpu.fake_cupy import DeviceArray, unwrap_arrays, wrap_arrays


def install_xgboost_spies(gpu, monkeypatch):
    """Patch XGBoost to record each call's device in `gpu`, and to reject what its CUDA build rejects."""

    def spy_on(owner, name):
        """Return a decorator that replaces the attribute. Its function takes the original as the first argument."""
        original = getattr(owner, name)
        return lambda spy: monkeypatch.setattr(owner, name, lambda *args, **kwargs: spy(original, *args, **kwargs))

    def require_cuda():
        if gpu.xgboost_cuda is None:
            raise XGBoostError("XGBoost version not compiled with GPU support.")
        if gpu.xgboost_cuda > gpu.driver_cuda:
            raise XGBoostError("CUDA driver version is insufficient for CUDA runtime version")

    def call_with_host_arrays(original, *args, **kwargs):
        if any(isinstance(value, DeviceArray) for value in (*args, *kwargs.values())):
            require_cuda()
        host_kwargs = {key: unwrap_arrays(value, allow_host=True) for key, value in kwargs.items()}
        return original(*unwrap_arrays(args, allow_host=True), **host_kwargs)

    def initialize_matrix(original, matrix, data, *args, **kwargs):
        call_with_host_arrays(original, matrix, data, *args, **kwargs)
        gpu.record_call(f"xgboost.{type(matrix).__name__}", isinstance(data, DeviceArray))

    for matrix_class in (xgboost.DMatrix, xgboost.QuantileDMatrix):
        spy_on(matrix_class, "__init__")(initialize_matrix)
    for setter in ("set_weight", "set_label", "set_info"):
        spy_on(xgboost.DMatrix, setter)(call_with_host_arrays)

    @spy_on(xgboost.Booster, "__init__")  # in XGBoost 3.5 it does not call set_param
    def initialize_booster(original, booster, params=None, *args, **kwargs):
        original(booster, _extract_device(booster, params), *args, **kwargs)

    @spy_on(xgboost.Booster, "set_param")
    def set_param(original, booster, params, value=None):
        original(booster, _extract_device(booster, {params: value} if isinstance(params, str) else params))

    @spy_on(xgboost.Booster, "__getitem__")
    def slice_trees(original, booster, index):
        sliced_booster = original(booster, index)
        sliced_booster.requested_device = _get_requested_device(booster)
        return sliced_booster

    @spy_on(xgboost.Booster, "update")
    def update(original, booster, *args, **kwargs):
        if _is_on_gpu(booster):
            require_cuda()
        gpu.record_call("xgboost.train", _is_on_gpu(booster))
        return original(booster, *args, **kwargs)

    @spy_on(xgboost.Booster, "predict")
    def predict(original, booster, data, **kwargs):
        if _is_on_gpu(booster) and kwargs.get("approx_contribs"):
            raise XGBoostError("Approximated contribution is not implemented in the GPU predictor")
        gpu.record_call("xgboost.predict", _is_on_gpu(booster))
        return original(booster, data, **kwargs)

    @spy_on(xgboost.Booster, "inplace_predict")
    def predict_in_place(original, booster, data, *args, **kwargs):
        gpu.record_call("xgboost.predict", _is_on_gpu(booster))
        if _is_on_gpu(booster) != isinstance(data, DeviceArray):
            gpu.record_call("xgboost.mismatched_devices", _is_on_gpu(booster))  # XGBoost warns, and uses a slow path
        result = call_with_host_arrays(original, booster, data, *args, **kwargs)
        return wrap_arrays(result) if _is_on_gpu(booster) and isinstance(data, DeviceArray) else result

    @spy_on(xgboost.Booster, "save_config")
    def save_config(original, booster):
        config = json.loads(original(booster))
        config["learner"]["generic_param"]["device"] = "cuda:0" if _is_on_gpu(booster) else "cpu"
        return json.dumps(config)

    @spy_on(xgboost, "build_info")
    def get_build_info(original):
        info = {key: value for key, value in original().items() if key != "CUDA_VERSION"}
        if gpu.xgboost_cuda is None:
            return info | {"USE_CUDA": False}
        return info | {"USE_CUDA": True, "CUDA_VERSION": [gpu.xgboost_cuda, 0]}


def _get_requested_device(booster):
    return getattr(booster, "requested_device", "cpu")


def _is_on_gpu(booster):
    return _get_requested_device(booster).startswith(("cuda", "gpu"))


def _extract_device(booster, params):
    """Store the device in `params` on `booster`, and return the other parameters."""
    params = dict(params or {})
    booster.requested_device = params.pop("device", _get_requested_device(booster))
    return params
