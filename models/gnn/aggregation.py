"""Message aggregation kernels: PNA's four aggregators in one pass, and the sums of the GINs.

Segment i is `messages[begin[i]:end[i]]`. Both bounds are non-decreasing in i, and segments may overlap.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from amlbase.core.backend import Array, Kernel, get_backend

AGGREGATORS = ["mean", "min", "max", "std"]
MEAN, MIN, MAX, STD = range(len(AGGREGATORS))
MIN_MESSAGE_VARIANCE = np.float32(1e-5)  # at or below it, PyG reports a standard deviation of zero
ZERO = np.float32(0)
ONE = np.float32(1)


class SegmentStatistics(torch.autograd.Function):
    """Maps messages (message_count, width) to their `AGGREGATORS` (segment_count, 4, width), zero if empty."""

    @staticmethod
    def forward(ctx: Any, messages: Tensor, begin: Tensor, end: Tensor) -> Tensor:
        statistics = messages.new_empty(len(begin), len(AGGREGATORS), messages.shape[1])
        _launch_kernel(_write_segment_statistics, len(begin), messages, begin, end, statistics)
        ctx.save_for_backward(messages, begin, end, statistics)
        return statistics

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        messages, begin, end, statistics = ctx.saved_tensors
        coefficients = torch.empty_like(statistics)
        arguments = (messages, begin, end, statistics, output_gradient.contiguous(), coefficients)
        _launch_kernel(_write_gradient_coefficients, len(begin), *arguments)

        gradient = torch.empty_like(messages)
        first_segment, stop_segment = _find_containing_segments(len(messages), begin, end)
        arguments = (messages, first_segment, stop_segment, statistics, coefficients, gradient)
        _launch_kernel(_write_message_gradient, len(messages), *arguments)
        return gradient, None, None


class SegmentSum(torch.autograd.Function):
    """Maps messages (message_count, width) to their sums (segment_count, width)."""

    @staticmethod
    def forward(ctx: Any, messages: Tensor, begin: Tensor, end: Tensor) -> Tensor:
        sums = messages.new_empty(len(begin), messages.shape[1])
        _launch_kernel(_write_segment_sum, len(begin), messages, begin, end, sums)
        ctx.save_for_backward(begin, end)
        ctx.message_count = len(messages)
        return sums

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient = output_gradient.new_empty(ctx.message_count, output_gradient.shape[1])
        segment_bounds = _find_containing_segments(ctx.message_count, *ctx.saved_tensors)
        _launch_kernel(_write_segment_sum, ctx.message_count, output_gradient.contiguous(), *segment_bounds, gradient)
        return gradient, None, None


def sum_neighbor_values(values: Tensor, start: Tensor, source: Tensor, edge_mask: Tensor, nodes: Tensor) -> Tensor:
    """Return, for each of `nodes`, the float32 sum of `values[source[start[node]:start[node + 1]]]`, with no gradient.

    Edge i is included if `edge_mask[i % len(edge_mask)]`. The length of `edge_mask` must be a power of two.
    """
    sums = values.new_empty(len(nodes), values.shape[1], dtype=torch.float32)
    _launch_kernel(_write_neighbor_sum, len(nodes), values, start, source, edge_mask, nodes, sums)
    return sums


def _find_containing_segments(message_count: int, begin: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """Return, per message, the bounds of the half-open range of segments that contain it."""
    indices = torch.arange(message_count, device=begin.device, dtype=begin.dtype)
    return torch.searchsorted(end, indices, right=True), torch.searchsorted(begin, indices, right=True)


def _launch_kernel(kernel: Kernel, output_row_count: int, values: Tensor, *arguments: Tensor) -> None:
    """Run `kernel` for every output row, on the device of `values`.

    A CPU task computes a whole row, which uses SIMD. A GPU thread computes one column, so that reads coalesce.
    """
    arrays = [tensor.detach() if tensor.is_cuda else tensor.detach().numpy() for tensor in (values, *arguments)]
    tasks_per_row = values.shape[1] if values.is_cuda else 1
    get_backend(values.device.type, 1).launch_kernel(kernel, output_row_count * tasks_per_row, tasks_per_row, *arrays)


def _locate_task(task: int, tasks_per_row: int, values: Array) -> tuple[int, int, int]:
    """Return the output row and the column bounds of `task`.

    The bounds are unsigned, because Numba's check for negative indices prevents vectorization.
    """
    column_count = values.shape[1] // tasks_per_row
    first_column = task % tasks_per_row * column_count
    return task // tasks_per_row, first_column, first_column + column_count


def _write_segment_statistics(
    task: int, tasks_per_row: int, messages: Array, begin: Array, end: Array, statistics: Array
) -> None:
    segment, first_column, stop_column = _locate_task(task, tasks_per_row, messages)
    mean = statistics[segment, MEAN]
    minimum = statistics[segment, MIN]
    maximum = statistics[segment, MAX]
    std = statistics[segment, STD]
    if begin[segment] == end[segment]:
        for column in range(first_column, stop_column):
            mean[column] = ZERO
            minimum[column] = ZERO
            maximum[column] = ZERO
            std[column] = ZERO
        return
    # Until the last loop, `mean` and `std` hold the sums of the differences from `pivot` and of their squares.
    pivot = messages[begin[segment]]
    for column in range(first_column, stop_column):
        value = pivot[column]
        mean[column] = ZERO
        minimum[column] = value
        maximum[column] = value
        std[column] = ZERO
    for index in range(begin[segment] + 1, end[segment]):
        message = messages[index]
        for column in range(first_column, stop_column):
            value = message[column]
            difference = value - pivot[column]
            mean[column] += difference
            std[column] += difference * difference
            minimum[column] = value if value < minimum[column] else minimum[column]
            maximum[column] = value if value > maximum[column] else maximum[column]
    inverse_count = ONE / np.float32(end[segment] - begin[segment])
    for column in range(first_column, stop_column):
        shift = mean[column] * inverse_count
        variance = std[column] * inverse_count - shift * shift
        mean[column] = pivot[column] + shift
        std[column] = math.sqrt(variance if variance > MIN_MESSAGE_VARIANCE else ZERO)


def _write_gradient_coefficients(
    task: int,
    tasks_per_row: int,
    messages: Array,
    begin: Array,
    end: Array,
    statistics: Array,
    output_gradient: Array,
    coefficients: Array,
) -> None:
    """Write each statistic's gradient per contributing message. Tied extrema split theirs evenly, as in torch."""
    segment, first_column, stop_column = _locate_task(task, tasks_per_row, messages)
    if begin[segment] == end[segment]:
        return
    segment_statistics = statistics[segment]
    segment_gradient = output_gradient[segment]
    segment_coefficients = coefficients[segment]
    for aggregator in range(MIN, MAX + 1):
        extremum = segment_statistics[aggregator]
        extremum_gradient = segment_gradient[aggregator]
        coefficient = segment_coefficients[aggregator]  # holds the number of ties until the last loop
        for column in range(first_column, stop_column):
            coefficient[column] = ZERO
        for index in range(begin[segment], end[segment]):
            message = messages[index]
            for column in range(first_column, stop_column):
                coefficient[column] += ONE if message[column] == extremum[column] else ZERO
        for column in range(first_column, stop_column):
            coefficient[column] = extremum_gradient[column] / coefficient[column]
    inverse_count = ONE / np.float32(end[segment] - begin[segment])
    for column in range(first_column, stop_column):
        std = segment_statistics[STD, column]
        std_gradient = segment_gradient[STD, column] * inverse_count
        segment_coefficients[MEAN, column] = segment_gradient[MEAN, column] * inverse_count
        segment_coefficients[STD, column] = std_gradient / std if std > ZERO else ZERO


def _write_message_gradient(
    task: int,
    tasks_per_row: int,
    messages: Array,
    first_segment: Array,
    stop_segment: Array,
    statistics: Array,
    coefficients: Array,
    gradient: Array,
) -> None:
    """Sum a message's gradient over the segments that contain it. Gathering by message needs no atomic addition."""
    index, first_column, stop_column = _locate_task(task, tasks_per_row, messages)
    message = messages[index]
    total = gradient[index]
    for column in range(first_column, stop_column):
        total[column] = ZERO
    for segment in range(first_segment[index], stop_segment[index]):
        segment_statistics = statistics[segment]
        segment_coefficients = coefficients[segment]
        for column in range(first_column, stop_column):
            value = message[column]
            min_coefficient = segment_coefficients[MIN, column]
            max_coefficient = segment_coefficients[MAX, column]
            extrema_term = min_coefficient if value == segment_statistics[MIN, column] else ZERO
            extrema_term += max_coefficient if value == segment_statistics[MAX, column] else ZERO
            std_term = segment_coefficients[STD, column] * (value - segment_statistics[MEAN, column])
            total[column] += segment_coefficients[MEAN, column] + std_term + extrema_term


def _write_segment_sum(task: int, tasks_per_row: int, messages: Array, begin: Array, end: Array, sums: Array) -> None:
    segment, first_column, stop_column = _locate_task(task, tasks_per_row, messages)
    total = sums[segment]
    for column in range(first_column, stop_column):
        total[column] = ZERO
    for index in range(begin[segment], end[segment]):
        message = messages[index]
        for column in range(first_column, stop_column):
            total[column] += message[column]


def _write_neighbor_sum(
    task: int,
    tasks_per_row: int,
    values: Array,
    start: Array,
    source: Array,
    edge_mask: Array,
    nodes: Array,
    sums: Array,
) -> None:
    index, first_column, stop_column = _locate_task(task, tasks_per_row, values)
    total = sums[index]
    for column in range(first_column, stop_column):
        total[column] = ZERO
    for edge in range(start[nodes[index]], start[nodes[index] + 1]):
        if edge_mask[edge & (len(edge_mask) - 1)]:
            neighbor_values = values[source[edge]]
            for column in range(first_column, stop_column):
                total[column] += np.float32(neighbor_values[column])
