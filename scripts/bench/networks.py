"""Benchmarks of the networks: graphs, the loader, steps against stock PyG, training schedule, quality and scale."""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.profiler import profile

from amlbase.core.backend import count_usable_cores, get_backend
from amlbase.features.gfp_settings import VIEWS
from amlbase.ledger import DAY, Ledger, split_rows
from amlbase.ledger.synth import generate_demo_ledger, licit_payments
from amlbase.ledger.synth.population import ACH, Population
from amlbase.models import Job, SeedCache, TrainingData
from amlbase.models.gnn.optimization import run_optimizer_step
from amlbase.scoring.metrics import compute_average_precision
from amlbase.scoring.thresholds import evaluate_validation
from bench.measure import HI_SMALL_ROWS, time_call
from support.model_inputs import SEEDS, create_model, load_development_rows, prepare_training_data
from support.stock_networks import prepare_stock_step

# The training schedule of IBM's Multi-GNN for PNA.
PUBLISHED_BATCH_SIZE = 8_192
PUBLISHED_LEARNING_RATE = 0.00061164
PUBLISHED_FAN_OUT = 100
PUBLISHED_CLASS_WEIGHTS = [1.0004, 7.0776]

ALERT_THRESHOLD = 0.3
LOADER_ROW_COUNT = 1 << 16
MULTI_OPTIONS = {"edge_updates": True, "reverse": True, "ports": True}
MEGA_OPTIONS = MULTI_OPTIONS | {"mega": True, "ports": False}


class Variant(NamedTuple):
    model_name: str
    overrides: dict[str, Any]
    features: str | None = None


NETWORK_VARIANTS = {
    "GCPAL": Variant("gcpal", {}, "gfp"),
    "PNA": Variant("pna", {}),
    "GIN": Variant("gin", {}),
    "GIN+EU": Variant("gin", {"edge_updates": True}),
    "Multi-GIN+EU": Variant("gin", MULTI_OPTIONS),
    "MEGA-GIN": Variant("gin", MEGA_OPTIONS),
    "MEGA-PNA": Variant("pna", MEGA_OPTIONS),
}
VARIANTS = {
    "XGBoost+GFP": Variant("xgboost", {}, "gfp"),
    "LightGBM+GFP": Variant("lightgbm", {}, "gfp"),
    **NETWORK_VARIANTS,
    "FraudGT": Variant("fraudgt", {}),  # PyG has no such layer, so `steps` has nothing to compare it with
    "XGBoost+History": Variant("xgboost", {}, "history"),
    "LightGBM+History": Variant("lightgbm", {}, "history"),
    "Multi-GIN+EU+History": Variant("gin", MULTI_OPTIONS | {"matrix": True}, "history"),
    "PNA+History": Variant("pna", {"matrix": True}, "history"),
    "GCPAL+History": Variant("gcpal", {}, "history"),
    "PNA-no-recurrence": Variant("pna", {"recurrence": False}),
    "GCPAL-no-recurrence": Variant("gcpal", {"recurrence": False}, "gfp"),
}


def create_variant(title: str, options: argparse.Namespace, job: Job | None = None, **overrides: Any) -> Any:
    """Return the unfitted model of `VARIANTS[title]`, with the device and the thread count of `options`."""
    variant = VARIANTS[title]
    job = replace(job or Job(SEEDS[0]), device=options.device, kernel_device=options.device, threads=options.threads)
    return create_model(variant.model_name, job, **variant.overrides | overrides)


def measure_peak_megabytes(function: Callable[[], None]) -> float:
    """Return the peak of the memory that torch allocates during `function`."""
    with profile(profile_memory=True) as profiler:
        function()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max() / 1e6


def compute_validation_f1(model: Any, data: TrainingData) -> float:
    return evaluate_validation(data.training_labels, model.predict(data, data.validation)).f1


def benchmark_graphs(ledger: Ledger, options: argparse.Namespace) -> None:
    """Print the time to build each graph and its attributes on the device: the faster of two builds."""

    def build_graph(title: str, data: TrainingData) -> None:
        model = create_variant(title, options)
        resolve_name(model.network_class).build_graph(model, data, len(data), model.job)
        get_backend(options.device).xp.zeros(1).tolist()  # synchronizes a GPU

    for view in VIEWS:
        data = prepare_training_data(ledger, view=view, features=None)
        for title in options.models or ("PNA", "MEGA-PNA", "GCPAL"):
            seconds, _ = time_call(partial(build_graph, title, data), 2)
            print(f"{title:10}{view:10}{seconds:.2f} s", flush=True)


def benchmark_loader(ledger: Ledger, options: argparse.Namespace) -> None:
    """Print the time to create a neighbor loader, and the rows per second of its first shuffled batches."""
    for view in VIEWS:
        data = prepare_training_data(ledger, view=view, features=None)
        job = Job(SEEDS[0], device=options.device, kernel_device=options.device, threads=options.threads)
        create_loader = partial(data.get_neighbor_loader, data.train, job)
        print(f"{view:10}graph {time_call(create_loader)[0]:.1f} s", flush=True)
        for batch_size in (256, 4_096):
            batches = islice(create_loader(batch_size=batch_size, shuffle=True), LOADER_ROW_COUNT // batch_size)
            seconds, sizes = time_call(partial(list, ((len(batch.input_id), batch.num_edges) for batch in batches)))
            row_count, edge_count = np.sum(sizes, axis=0)
            print(
                f"{view:10}batch_size={batch_size:<5}{row_count / seconds:9,.0f} rows/s, "
                f"{edge_count / row_count:.0f} edges per row",
                flush=True,
            )


def benchmark_steps(ledger: Ledger, options: argparse.Namespace) -> None:
    """Print the time and memory of a training step, and of one in stock PyG layers."""
    for view in VIEWS:
        data = prepare_training_data(ledger, view=view)
        for title in options.models or NETWORK_VARIANTS:
            overrides = {"pretraining": {"steps": 0}} if title == "GCPAL" else {}
            model = create_variant(title, options, **overrides)
            print(f"{title:13}{view:10}{compare_steps(model, data, options.batch)}", flush=True)


def compare_steps(model: Any, data: TrainingData, batch_size: int | None) -> str:
    """Compare steps with the same weights, rows and neighbors. Only amlbase's time includes finding the neighbors."""
    model.trainer.initialize_network(data)
    network = model.trainer.network
    graph = model.trainer.get_graph(data, data.train.stop)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    rows = torch.randint(data.train.stop, (batch_size or model.schedule.batch_size,), dtype=torch.int32)

    def run_step(compute_logits: Callable[[], torch.Tensor]) -> None:
        run_optimizer_step(network, optimizer, cross_entropy(compute_logits(), torch.arange(len(rows)) % 2))

    step = partial(run_step, lambda: network.classifier(network(graph, rows)))
    stock_step = partial(run_step, prepare_stock_step(network, graph, rows))
    seconds, _ = time_call(step, 3)
    stock_seconds, _ = time_call(stock_step, 3)
    megabytes = measure_peak_megabytes(step)
    stock_megabytes = measure_peak_megabytes(stock_step)
    return (
        f"{len(rows):6} rows: {1e3 * seconds:5.0f} ms against {1e3 * stock_seconds:6.0f} "
        f"({stock_seconds / seconds:.1f} ×); {megabytes:4.0f} MB against {stock_megabytes:5.0f} "
        f"({stock_megabytes / megabytes:.1f} ×)"
    )


def benchmark_schedule(ledger: Ledger, options: argparse.Namespace) -> None:
    """Print PNA's validation F1 and training time under the published schedule and under amlbase's.

    Both use the published view, the same edge attributes, and a threshold selected on validation.
    """
    data = prepare_training_data(ledger, "day", "published", features=None)
    model = create_variant("PNA", options, neighbours=len(ledger))
    model.trainer.initialize_network(data)
    network = model.trainer.network
    graph = model.trainer.get_graph(data, data.train.stop)
    optimizer = torch.optim.Adam(network.parameters(), PUBLISHED_LEARNING_RATE)
    labels = torch.from_numpy(data.labels).long()

    step_seconds = 0.0  # validation time is not charged to the published schedule
    best_f1 = 0.0
    best_seconds = 0.0
    while step_seconds < 60 * options.minutes:
        started_at = time.perf_counter()
        network.train()
        for rows in torch.randperm(data.train.stop).split(PUBLISHED_BATCH_SIZE):
            optimizer.zero_grad()
            logits = prepare_stock_step(network, graph, rows.int(), PUBLISHED_FAN_OUT)()
            cross_entropy(logits, labels[rows], torch.tensor(PUBLISHED_CLASS_WEIGHTS)).backward()
            optimizer.step()
        step_seconds += time.perf_counter() - started_at
        model.free_memory()
        f1 = compute_validation_f1(model, data)
        if f1 > best_f1:
            best_f1 = f1
            best_seconds = step_seconds
        print(f"Published schedule: validation F1 {100 * f1:.1f} after {step_seconds:.0f} s", flush=True)

    model = create_variant("PNA", options)
    fit_seconds, _ = time_call(partial(model.fit, data))
    print(f"Published schedule: best validation F1 {100 * best_f1:.1f} after {best_seconds:.0f} s")
    print(f"amlbase schedule: validation F1 {100 * compute_validation_f1(model, data):.1f} after {fit_seconds:.0f} s")


def benchmark_quality(ledger: Ledger, options: argparse.Namespace) -> None:
    """Print average precision under split=time, and the number of licit test rows above `ALERT_THRESHOLD`."""
    labels = ledger.labels[split_rows(ledger.transactions.time, "time").order]
    data = None
    loaded_features = None
    for title in options.models or VARIANTS:
        features = VARIANTS[title].features
        if data is None or features != loaded_features:
            data = None  # frees the previous features before the next are computed
            data = prepare_training_data(ledger, features=features, device=options.device)
            loaded_features = features
        print_variant_quality(title, data, labels[data.test], options)


def print_variant_quality(title: str, data: TrainingData, test_labels: np.ndarray, options: argparse.Namespace) -> None:
    seed_cache = SeedCache()
    for seed in SEEDS[: options.seeds]:
        model = create_variant(title, options, Job(seed, shared=seed_cache))
        started_at = time.process_time()
        model.fit(data)
        validation_scores = model.predict(data, data.validation)
        test_scores = model.predict(data, data.test)
        seconds = time.process_time() - started_at
        validation_precision = compute_average_precision(data.labels[data.validation], validation_scores)
        test_precision = compute_average_precision(test_labels, test_scores)
        false_positive_count = np.sum(test_scores[test_labels == 0] > ALERT_THRESHOLD)
        print(
            f"{title:21}seed {seed:<5}{seconds:4.0f} CPU s; validation {100 * validation_precision:.1f}, test "
            f"{100 * test_precision:.1f}; {false_positive_count:,} licit rows above {ALERT_THRESHOLD}",
            flush=True,
        )


def benchmark_scale(ledger: Ledger, options: argparse.Namespace) -> None:
    """Print the time to fit one seed and to score validation and test. The peak memory includes earlier models."""
    for title in options.models or ("PNA", "FraudGT", "GCPAL"):
        features = VARIANTS[title].features
        data = prepare_training_data(ledger, view=options.view, features=features, device=options.device)
        model = create_variant(title, options)
        fit_seconds, _ = time_call(partial(model.fit, data))
        predict_seconds, scores = time_call(partial(model.predict, data, slice(data.train.stop, len(data))))
        validation = evaluate_validation(data.training_labels, scores[: len(data.labels) - data.train.stop])
        peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(
            f"{title} on {options.device}: fit {fit_seconds:.0f} s, predict {predict_seconds:.0f} s, validation "
            f"average precision {100 * validation.average_precision:.1f}; peak {peak_gigabytes:.1f} GB",
            flush=True,
        )


def generate_weekly_ledger(row_count: int, seed: int) -> Ledger:
    """Return a demo ledger whose weekly payments have laundering's format and amounts, and differ only by recurring."""
    generate_default_payments = licit_payments.generate_recurring_payments

    def generate_payments(
        population: Population, src: np.ndarray, dst: np.ndarray, days: Any, formats: Any, streams_per_pair: float
    ) -> Iterator[np.ndarray]:
        if days != licit_payments.FRIDAYS or formats is not licit_payments.OCCASIONAL_FORMATS:
            yield from generate_default_payments(population, src, dst, days, formats, streams_per_pair)
            return
        dollars = population.rng.uniform(100, 20_000, len(src))
        for day in days:
            times = day * DAY + population.sample_times(len(src), DAY)
            yield population.insert_conversions(population.create_payments(src, dst, times, dollars, ACH))

    with mock.patch.object(licit_payments, "generate_recurring_payments", generate_payments):
        return generate_demo_ledger(row_count, seed)


def load_ledger(options: argparse.Namespace) -> Ledger:
    """Return the real rows or the demo dataset that `options` selects."""
    if options.real:
        return load_development_rows(options.real)
    row_count = options.rows or (HI_SMALL_ROWS if options.benchmark in ("graphs", "loader", "scale") else 300_000)
    generate_ledger = generate_weekly_ledger if options.weekly else generate_demo_ledger
    return generate_ledger(row_count, options.seed)


BENCHMARKS = {
    "graphs": benchmark_graphs,
    "loader": benchmark_loader,
    "steps": benchmark_steps,
    "schedule": benchmark_schedule,
    "quality": benchmark_quality,
    "scale": benchmark_scale,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--models", nargs="+", choices=VARIANTS)
    parser.add_argument(
        "--rows", type=int, help="demo row count; HI-Small's for graphs, loader and scale, else 300,000"
    )
    parser.add_argument("--seed", type=int, default=7, help="seed of the demo dataset")
    parser.add_argument("--weekly", action="store_true", help="make the demo's weekly payments resemble laundering")
    parser.add_argument("--real", type=Path, help="file of real HI-Small rows to use instead of the demo dataset")
    parser.add_argument("--seeds", type=int, default=1, help="quality: number of seeds per model")
    parser.add_argument("--batch", type=int, help="steps: batch size")
    parser.add_argument("--minutes", type=float, default=10, help="schedule: time limit of the published schedule")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=count_usable_cores())
    parser.add_argument("--view", default="past", choices=VIEWS, help="scale: the view")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)  # for the benchmarks that call a network directly
    BENCHMARKS[options.benchmark](load_ledger(options), options)


if __name__ == "__main__":
    main()
