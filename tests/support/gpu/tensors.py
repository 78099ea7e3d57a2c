"""torch on the simulated GPU. All tensors are in host memory, and the storage of each GPU tensor has a flag.

A flagged tensor reports a CUDA device, cannot be combined with host tensors or NumPy, and counts synchronizations.
"""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from support.gpu.fake_cupy import DeviceArray

GPU_DEVICE = torch.device("cuda", 0)
CPU_DEVICE = torch.device("cpu")
# These synchronize, because the host needs the value or the size of the result.
SYNCHRONIZING_OPERATIONS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "__contains__", "equal"),
    *("nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"),
}
CROSS_DEVICE_OPERATIONS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "backward"}
CONVERSION_OPERATIONS = {"tensor", "as_tensor", "asarray"}


@contextmanager
def simulate_torch_cuda(gpu, monkeypatch):
    """Make torch behave like a CUDA build within the block, and record its copies and synchronizations in `gpu`."""
    mode = _SimulatedCudaMode(gpu)
    real_from_dlpack = torch.from_dlpack
    real_run_thread = threading.Thread.run

    def from_dlpack(array, **kwargs):
        return mode.wrap_device_array(array) if isinstance(array, DeviceArray) else real_from_dlpack(array, **kwargs)

    def run_thread(thread):
        with mode:  # a mode is thread-local
            real_run_thread(thread)

    monkeypatch.setattr(threading.Thread, "run", run_thread)
    monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
    monkeypatch.setattr(torch, "Generator", _GeneratorMeta("Generator", (), {}))
    _patch_custom_backward(mode, monkeypatch)
    _patch_cuda_functions(gpu, monkeypatch)
    with mode:
        yield


def get_tensor_memory(tensor):
    """Return a NumPy view of a tensor on the simulated GPU."""
    with torch._C.DisableTorchFunction():
        return tensor.numpy()


class _SimulatedCudaMode(TorchFunctionMode):
    """Intercepts every torch operation to validate the devices of its inputs and to flag its outputs."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__":
            return self._get_attribute(function, args[0])
        if name in ("to", "cuda", "cpu"):
            return self._move_tensor(name, *args, **kwargs)
        if name in ("device", "_parse_to") or name.startswith("_set_"):
            return function(*args, **kwargs)
        if name in CONVERSION_OPERATIONS:
            return self._convert_data(function, *args, **kwargs)

        tensors = _find_tensors(args, kwargs)
        is_on_gpu = any(map(_has_gpu_flag, tensors))
        if is_on_gpu:
            _validate_devices(name, args, tensors)
            self.gpu.sync_count += _is_synchronizing(name, args, kwargs)
        if kwargs.get("device") is not None:
            is_on_gpu = self._request_device(kwargs["device"])
            kwargs["device"] = CPU_DEVICE
        if kwargs.get("generator") is not None and isinstance(kwargs["generator"], _GpuGenerator) != is_on_gpu:
            raise RuntimeError(f"{name}: the generator and the result are on different devices")
        kwargs.pop("pin_memory", None)
        if name == "copy_":
            destination, source = args[:2]
            self._record_copy(source, _has_gpu_flag(destination))
            is_on_gpu = False
        result = args[0] if name == "pin_memory" else function(*args, **kwargs)
        if name == "__set__" and function.__self__.__name__ == "data":
            return result
        return _set_gpu_flags(result) if is_on_gpu else result

    def wrap_device_array(self, array):
        """Return a GPU tensor that shares the memory of a DeviceArray."""
        self._request_device(GPU_DEVICE)
        return _set_gpu_flags(torch.from_numpy(array.memory))

    def _get_attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", None) or getter.__self__.fget.__name__
        if not _has_gpu_flag(tensor):
            return getter(tensor)
        if name == "__cuda_array_interface__":
            return DeviceArray(get_tensor_memory(tensor)).__cuda_array_interface__
        overrides = {"device": GPU_DEVICE, "is_cuda": True, "is_cpu": False}
        return overrides[name] if name in overrides else _set_gpu_flags(getter(tensor))

    def _request_device(self, device):
        """Return whether `device` is the GPU, whose first use is recorded. Raise if this torch has no CUDA."""
        if not _is_gpu_device(device):
            return False
        if not self.gpu.torch_has_cuda:
            raise AssertionError("Torch not compiled with CUDA enabled")
        if not self.gpu.get_call_devices("torch"):
            self.gpu.record_call("torch", is_on_gpu=True)
        return True

    def _record_copy(self, tensor, is_to_gpu):
        if _has_gpu_flag(tensor) == is_to_gpu:
            return
        byte_count = tensor.numel() * tensor.element_size()
        if is_to_gpu:
            self.gpu.bytes_to_device += byte_count
        else:
            self.gpu.bytes_to_host += byte_count
            self.gpu.sync_count += 1

    def _move_tensor(self, method_name, tensor, *args, copy=False, **kwargs):
        device = method_name
        dtype = None
        if method_name == "to":
            device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
            device = GPU_DEVICE if _has_gpu_tensor(args) else device
        is_to_gpu = _has_gpu_flag(tensor) if device is None else self._request_device(device)
        self._record_copy(tensor, is_to_gpu)
        result = tensor.to(dtype or tensor.dtype, copy=copy or is_to_gpu != _has_gpu_flag(tensor))
        return _set_gpu_flags(result) if is_to_gpu else result

    def _convert_data(self, function, data, *args, device=None, **kwargs):
        if isinstance(data, DeviceArray):
            data = self.wrap_device_array(data)
        tensor = function(data, *args, **kwargs)
        if _has_gpu_tensor(data):
            _set_gpu_flags(tensor)
        return tensor if device is None else self._move_tensor("to", tensor, device)


class _GpuGenerator(torch.Generator):
    device = GPU_DEVICE


class _GeneratorMeta(type):
    """The metaclass of the patched `torch.Generator`, which accepts a CUDA device."""

    def __instancecheck__(cls, value):
        return isinstance(value, torch._C.Generator)

    def __call__(cls, device="cpu"):
        return _GpuGenerator() if _is_gpu_device(device) else torch._C.Generator()


def _get_storage(tensor):
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.detach().values()
        return tensor.untyped_storage()


def _find_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _has_gpu_flag(tensor):
    return getattr(_get_storage(tensor), "is_on_gpu", False)


def _has_gpu_tensor(value):
    return any(map(_has_gpu_flag, _find_tensors(value)))


def _set_gpu_flags(value):
    for tensor in _find_tensors(value):
        _get_storage(tensor).is_on_gpu = True
    return value


def _is_gpu_device(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _validate_devices(name, args, tensors):
    """Raise torch's error if an operation on a GPU tensor converts it to NumPy or also takes a host tensor."""
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    # A GPU tensor accepts indices from the host, and scalars from any device.
    is_indexing_gpu_tensor = name in ("__getitem__", "__setitem__") and _has_gpu_flag(args[0])
    index_ids = set(map(id, _find_tensors(args[1]))) if is_indexing_gpu_tensor else set()
    if name not in CROSS_DEVICE_OPERATIONS and any(
        tensor.dim() and id(tensor) not in index_ids and not _has_gpu_flag(tensor) for tensor in tensors
    ):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu")


def _is_synchronizing(name, args, kwargs):
    if name == "__getitem__":
        return any(index.dtype == torch.bool for index in _find_tensors(args[1]))
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None and bool(_find_tensors(args[-1]))
    return name in SYNCHRONIZING_OPERATIONS


def _patch_custom_backward(mode, monkeypatch):
    """Autograd creates gradients outside the mode, and calls a custom function's backward with the mode disabled."""
    backward_class = torch.autograd.function.BackwardCFunction

    def wrap_backward(backward):
        def apply_in_mode(context, *gradients):
            if _has_gpu_tensor(context.saved_tensors):
                _set_gpu_flags(gradients)
            with mode:
                return backward(context, *gradients)

        return apply_in_mode

    for name in ("apply", "apply_boxed"):
        if hasattr(backward_class, name):
            monkeypatch.setattr(backward_class, name, wrap_backward(getattr(backward_class, name)))


def _patch_cuda_functions(gpu, monkeypatch):
    replacements = {
        "is_available": lambda: gpu.torch_has_cuda,
        "device_count": lambda: int(gpu.torch_has_cuda),
        "current_device": lambda: 0,
        "is_bf16_supported": lambda including_emulation=True: False,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device=None: (gpu.free_bytes, gpu.free_bytes),
        "synchronize": lambda device=None: setattr(gpu, "sync_count", gpu.sync_count + 1),
        "empty_cache": lambda: None,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    # Adam calls this in a CUDA build of torch, where it would query the real driver.
    stream = SimpleNamespace(is_capturing=lambda: False)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda device=None: stream)
