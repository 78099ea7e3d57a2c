"""CuPy without a GPU. NumPy computes each call after it is validated against the installed CuPy's names and signatures.

A call raises an error if CuPy would reject it, or if CuPy leaves its result undefined.
"""

import inspect
import re
import sys
from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import cupy as real_cupy
import numpy as np

# These synchronize, because the host needs the size of the result.
SYNCHRONIZING_FUNCTIONS = {
    "flatnonzero",
    "nonzero",
    "argwhere",
    "unique",
    "bincount",
    "compress",
    "extract",
    "trim_zeros",
}
HOST_ARRAY_FUNCTIONS = {"asarray", "array", "ascontiguousarray", "asanyarray"}
ARRAY_SEQUENCE_FUNCTIONS = {"concatenate", "stack", "hstack", "vstack", "column_stack", "dstack"}
# These accept a list or tuple as a shape, as axes or as widths.
SHAPE_FUNCTIONS = {
    "empty",
    "zeros",
    "ones",
    "full",
    "reshape",
    "transpose",
    "broadcast_to",
    "tile",
    "pad",
    "split",
    "repeat",
}
UFUNCS_BY_METHOD = {
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
}
UFUNC_AT_DTYPES = {np.dtype(name) for name in ("int32", "uint32", "uint64", "float32", "float64")}
BINARY_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
OTHER_OPERATORS = ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "matmul", "divmod"]
DLPACK_CUDA = 2
gpu = None  # the installed SimulatedGpu


def install_fake_cupy(simulated_gpu, monkeypatch):
    """Make `import cupy` return the fake module, which records its synchronizations and copies in `simulated_gpu`."""
    monkeypatch.setitem(globals(), "gpu", simulated_gpu)
    monkeypatch.setitem(sys.modules, "cupy", cupy)


def wrap_arrays(value):
    """Return `value` with each NumPy array or scalar, also in nested tuples and lists, as a DeviceArray."""
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(wrap_arrays, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def unwrap_arrays(value, allow_host=False):
    """Invert `wrap_arrays`. A host array in `value` raises TypeError, unless `allow_host` is set."""
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(unwrap_arrays(item, allow_host) for item in value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type) and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}: a host array was mixed with device arrays")
    return value


class DeviceArray:
    """The fake `cupy.ndarray`. Its elements are in the NumPy array `memory`."""

    __hash__ = None

    def __init__(self, memory):
        if memory.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        self.memory = memory

    def __getattr__(self, name):
        if name.startswith("_") or name == "memory" or not hasattr(real_cupy.ndarray, name):
            raise AttributeError(f"cupy.ndarray has no attribute {name!r}")
        attribute = getattr(self.memory, name)
        if callable(attribute):
            return partial(self._call_method, name)
        return wrap_arrays(attribute) if name == "T" else attribute

    def _call_method(self, name, *args, **kwargs):
        # A compiled method has its signature only in the first line of its docstring.
        parameters = re.findall(r"\w+", getattr(real_cupy.ndarray, name).__doc__.splitlines()[0])
        if unknown := kwargs.keys() - {*parameters, "dtype"}:
            raise TypeError(f"cupy.ndarray.{name} has no argument {unknown}")
        if name in ("item", "tolist", "tobytes"):
            return getattr(self.get(), name)(*args)
        if name == "sort" and not self.memory.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        if name == "take":
            args = (_copy_to_device(args[0]), *args[1:])
        gpu.sync_count += name in SYNCHRONIZING_FUNCTIONS
        return _call_numpy(getattr(self.memory, name), *args, **_require_stable_sort(name, kwargs))

    def get(self, out=None):
        gpu.sync_count += 1
        gpu.bytes_to_host += self.memory.nbytes
        if out is None:
            return self.memory.copy()
        if out.dtype != self.dtype or out.shape != self.shape:
            raise TypeError("out must have the dtype and shape of the array")
        out[...] = self.memory
        return out

    def set(self, array):
        if array.dtype != self.dtype or array.shape != self.shape or not self.memory.flags.c_contiguous:
            raise TypeError("set requires a contiguous array, and an argument of the same dtype and shape")
        self[...] = _copy_to_device(array)

    @property
    def __cuda_array_interface__(self):
        interface = self.memory.__array_interface__
        pointer = interface["data"][0] if self.memory.size else 0
        return interface | {"data": (pointer, False), "version": 3, "stream": 1}

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, **kwargs):
        raise BufferError("A device array was passed to a library without CUDA")

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_function__(self, function, types, args, kwargs):
        return getattr(cupy, function.__name__)(*args, **kwargs)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return getattr(getattr(cupy, ufunc.__name__), method)(*args, **kwargs)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __format__(self, format_spec):
        return format(self.get(), format_spec)

    def __getitem__(self, index):
        return wrap_arrays(self.memory[_to_numpy_index(index)])

    def __setitem__(self, index, value):
        index = _to_numpy_index(index, does_mask_sync=isinstance(value, DeviceArray))
        value = unwrap_arrays(value)
        is_scatter = any(np.ndim(item) for item in index if not isinstance(item, slice)) and np.ndim(value)
        if is_scatter:
            value = np.array(value, self.dtype)
        self.memory[index] = value
        if is_scatter and ((self.memory[index] != value) & (value == value)).any():
            raise ValueError("Different values were written to one index. On a GPU the result is undefined")


def _make_operator(name):
    def apply_operator(self, *operands):
        if any(isinstance(operand, list | tuple) for operand in operands):
            raise TypeError(f"Unsupported type {type(operands[0])}")
        return _call_numpy(getattr(self.memory, name), *operands)

    return apply_operator


for _name in [prefix + name for name in BINARY_OPERATORS for prefix in ("", "r", "i")] + OTHER_OPERATORS:
    setattr(DeviceArray, f"__{_name}__", _make_operator(f"__{_name}__"))
for _type in (int, float, bool):
    setattr(DeviceArray, f"__{_type.__name__}__", lambda self, convert=_type: convert(self.get()))


def _call_numpy(function, *args, **kwargs):
    with np.errstate(all="ignore"):
        numpy_kwargs = {key: unwrap_arrays(value) for key, value in kwargs.items()}
        return wrap_arrays(function(*unwrap_arrays(args), **numpy_kwargs))


def _to_numpy_index(index, does_mask_sync=True):
    """Index arrays on the host are copied to the device. A slice's bounds must be Python integers."""
    items = index if isinstance(index, tuple) else (index,)
    items = tuple(
        _copy_to_device(item).memory if isinstance(item, np.ndarray | DeviceArray) else item for item in items
    )
    gpu.sync_count += does_mask_sync and any(isinstance(item, np.ndarray) and item.dtype == bool for item in items)
    return items


def _copy_to_device(value, convert=np.asarray, *args, **kwargs):
    if isinstance(value, DeviceArray):
        return _call_numpy(convert, value, *args, **kwargs)
    if getattr(value, "is_cuda", False):
        from support.gpu.tensors import get_tensor_memory

        return _call_numpy(convert, DeviceArray(get_tensor_memory(value)), *args, **kwargs)
    array = DeviceArray(np.array(convert(unwrap_arrays(value, allow_host=True), *args, **kwargs)))
    gpu.bytes_to_device += array.nbytes
    return array


def _require_stable_sort(name, kwargs):
    if name not in ("sort", "argsort"):
        return kwargs
    if kwargs.get("kind") not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return kwargs | {"kind": "stable"} if name == "argsort" else kwargs


@cache
def _get_cupy_signature(name):
    function = getattr(real_cupy, name)
    return inspect.signature(function) if inspect.isfunction(function) else None


def _call_function(name, *args, **kwargs):
    if signature := _get_cupy_signature(name):
        signature.bind(*args, **kwargs)
    if name in HOST_ARRAY_FUNCTIONS:
        return _copy_to_device(args[0], getattr(np, name), *args[1:], **kwargs)
    if name in ARRAY_SEQUENCE_FUNCTIONS:
        if not all(isinstance(item, DeviceArray) for item in args[0]):
            raise TypeError(f"cupy.{name} accepts only CuPy arrays")
    elif name not in SHAPE_FUNCTIONS and any(isinstance(value, list | tuple) for value in args):
        raise TypeError(f"cupy.{name} accepts arrays, not lists or tuples")
    if name == "searchsorted" and not isinstance(args[1], DeviceArray | int | float):
        raise NotImplementedError("Only python scalars or ndarrays are supported for v")
    gpu.sync_count += name in SYNCHRONIZING_FUNCTIONS or (name == "repeat" and isinstance(args[1], DeviceArray))
    result = _call_numpy(getattr(np, name), *args, **_require_stable_sort(name, kwargs))
    if isinstance(result, DeviceArray) and result.nbytes > gpu.free_bytes:
        raise real_cupy.cuda.memory.OutOfMemoryError(result.nbytes, 0)
    if name in ("empty", "empty_like"):  # a pool returns memory that was used before
        result.memory.ravel("K").view(np.uint8).fill(1 if result.dtype == bool else 0x7F)
    return result


class _FakeUfunc:
    def __init__(self, name):
        self.name = name

    def __call__(self, *args, **kwargs):
        if unknown := kwargs.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        return _call_function(self.name, *args, **kwargs)

    def __getattr__(self, method):
        if self.name not in UFUNCS_BY_METHOD.get(method, ()):
            raise NotImplementedError(f"`cupy_{self.name}.{method}` is not supported yet")

        def call_method(array, *args, **kwargs):
            if method == "at" and array.dtype not in UFUNC_AT_DTYPES:
                raise TypeError(f"cupy.{self.name}.at does not support {array.dtype}")
            return _call_numpy(getattr(getattr(np, self.name), method), array, *args, **kwargs)

        return call_method


class _FakeCupyModule(ModuleType):
    ndarray = DeviceArray

    def __getattr__(self, name):
        attribute = getattr(real_cupy, name)
        if isinstance(attribute, ModuleType) or name == "__path__":
            raise AttributeError(f"The simulated CuPy has no attribute {name!r}")
        if isinstance(attribute, real_cupy.ufunc):
            return _FakeUfunc(name)
        if attribute is getattr(np, name, None) or not callable(attribute):
            return attribute
        return partial(_call_function, name)

    def asnumpy(self, array):
        return array.get() if isinstance(array, DeviceArray) else np.asarray(array)

    def from_dlpack(self, tensor):
        if not getattr(tensor, "is_cuda", isinstance(tensor, DeviceArray)):
            raise ValueError("The input array does not reside on a CUDA device")
        return _copy_to_device(tensor)

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=_release_pool, malloc=_allocate_from_pool)


def _release_pool():
    gpu.pool_release_count += 1


def _allocate_from_pool(byte_count):
    raise NotImplementedError("This function only identifies the pool's allocator")


cupy = _FakeCupyModule("cupy")
cupy.__spec__ = ModuleSpec("cupy", None)
cupy.cuda = SimpleNamespace(
    is_available=lambda: True,
    Device=lambda: SimpleNamespace(mem_info=(gpu.free_bytes, gpu.free_bytes), synchronize=lambda: None),
    get_allocator=lambda: _allocate_from_pool if gpu.is_pooled else None,
    set_allocator=lambda allocator: setattr(gpu, "is_pooled", allocator is _allocate_from_pool),
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda device: {"name": b"Simulated GPU"},
        driverGetVersion=lambda: 1_000 * gpu.driver_cuda,
    ),
)
