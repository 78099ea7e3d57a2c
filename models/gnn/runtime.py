"""torch's process-wide state: the thread count, the random generators and autocast."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def isolate_torch_state(device: str, thread_count: int) -> Iterator[None]:
    """Run torch on `thread_count` threads. On exit, restore the previous thread count and random generator states."""
    # Reading a GPU's generator initializes CUDA, which a CPU job must avoid. Allocating on `device` initializes it
    # exactly when the job uses it.
    torch.empty(0, device=device)
    gpu_indices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with torch.random.fork_rng(devices=gpu_indices):
            yield
    finally:
        torch.set_num_threads(previous_thread_count)


def seed_generators(device: str, seed: int) -> None:
    """Seed the generators of the CPU and of `device`.

    `torch.manual_seed` would also seed every other device, which `isolate_torch_state` does not restore.
    """
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that autocasts to bfloat16 where supported. With float32's range, it needs no loss scaling."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` is a GPU with native bfloat16 arithmetic."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
