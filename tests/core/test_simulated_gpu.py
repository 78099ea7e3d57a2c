"""The simulated GPU rejects the calls that a real one rejects or leaves undefined."""

import numpy as np
import pytest
import torch


def copy_element(task, source, destination):
    destination[task] = source[task]


INVALID_CALLS = {
    "host operand": lambda backend, array: array + np.arange(3),
    "implicit conversion": lambda backend, array: np.asarray(array),
    "device index into host array": lambda backend, array: np.arange(3)[array],
    "unsupported argument": lambda backend, array: array.take(array, mode="clip"),
    "device scalar as slice bound": lambda backend, array: array[: array.max()],
    "conflicting scatter": lambda backend, array: array.__setitem__(array * 0, array),
    "list in concatenate": lambda backend, array: backend.xp.concatenate([array, [1]]),
    "unsupported ufunc method": lambda backend, array: backend.xp.maximum.accumulate(array),
    "host array in launch": lambda backend, array: backend.launch_kernel(copy_element, 3, np.arange(3), array),
    "host tensor operand": lambda backend, array: torch.from_dlpack(array) + torch.ones(3),
    "tensor to numpy": lambda backend, array: torch.ones(3, device="cuda").numpy(),
    "device index into host tensor": lambda backend, array: torch.ones(3)[torch.from_dlpack(array)],
    "host module": lambda backend, array: torch.nn.Linear(3, 1)(torch.ones(3).cuda()),
    "host generator": lambda backend, array: torch.rand(3, device="cuda", generator=torch.Generator()),
}


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_invalid_call_raises(name, gpu):
    backend = gpu.backend
    array = backend.to_device(np.arange(3))
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        INVALID_CALLS[name](backend, array)
