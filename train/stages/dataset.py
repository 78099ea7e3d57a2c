"""The second stage: split a dataset, and fit the encoding and the time scale on its training rows."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from amlbase.core.backend import resolve_device
from amlbase.core.errors import AmlbaseError
from amlbase.features.encoding import Encoding
from amlbase.features.families.registry import create_families
from amlbase.features.family import FeatureContext, FeatureFamily
from amlbase.features.gfp_settings import GfpSettings
from amlbase.features.time_scale import parse_duration
from amlbase.ledger import DAY, UNLABELED, Split, TrainingLabels, Transactions, describe_label_gaps, split_rows
from amlbase.ledger.io.frames import ArrowStream
from amlbase.ledger.splits import get_known_labels, propose_cuts, validate_both_classes
from amlbase.models import Model
from amlbase.scoring.published import RELEASES
from amlbase.scoring.report.caveats import describe_delays
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.loading import DatasetLoader, RawDataset, load_raw_dataset, validate_resources
from amlbase.train.stages.time_scale import select_time_scale
from amlbase.train.store.store import Store

log = logging.getLogger(__name__)

SUBSET_NAMES = ("train", "validation", "test")  # the slices of a Split
LABEL_DELAY_HINT = "label_delay excludes the latest labels, so shorten it, or start the test period later with cuts."


@dataclass(frozen=True, eq=False)
class TrainingDataset:
    """Everything that features and models are built from. It holds no test label.

    Attributes:
        settings: The data settings, with `features` and `time_origin` resolved and without any in-memory table.
        rows: All rows, in the split's order.
        split: The boundaries of the training, validation and test rows.
        optional_labels: The training and validation labels, or None if the file has no label column.
        context: What the feature families need.
        families: The families that `features=` selects.
    """

    settings: DataSettings
    rows: Transactions
    split: Split
    optional_labels: TrainingLabels | None
    context: FeatureContext
    families: tuple[FeatureFamily, ...]

    @cached_property
    def training_labels(self) -> TrainingLabels:
        """`optional_labels`. Raises AmlbaseError unless training and validation each have both classes."""
        labels = self.optional_labels
        if labels is None:
            raise AmlbaseError("The file has no label column. Name it with dataset.columns.label=NAME")
        for subset_name, subset in (("training", labels.train), ("validation", labels.validation)):
            validate_both_classes(labels.labels[subset], subset_name, self.split, self.rows.time)
        return labels

    @property
    def store(self) -> Store:
        return Store.from_user_path(self.settings.store)

    def get_model_families(self, model: Model) -> tuple[FeatureFamily, ...]:
        """Return the families that `model` reads: none, its own feature set's, or the run's."""
        if not model.uses_features:
            return ()
        return self.families if model.features is None else create_families(model.features, self.context)


@dataclass(frozen=True, eq=False)
class PreparedDataset:
    """What exporting and scoring take. Code that fits or selects anything receives only `training`."""

    raw: RawDataset
    training: TrainingDataset

    @cached_property
    def label_gap_notes(self) -> list[str]:
        return describe_label_gaps(self.raw.ledger, self.training.split)


def load_dataset(settings: DataSettings, load_raw: DatasetLoader = load_raw_dataset) -> PreparedDataset:
    """Run the first two stages. `load_raw` may return a dataset that is already in memory."""
    for sentence in describe_delays(**settings.format_delays()):
        log.info(sentence)
    return prepare_dataset(load_raw(settings), settings)


def prepare_dataset(raw: RawDataset, settings: DataSettings, split: Split | None = None) -> PreparedDataset:
    """Apply `split`, by default the one that `settings` select, and fit the feature context on the training rows."""
    ledger = raw.ledger
    if settings.features == "auto":
        is_gfp_protocol = ledger.is_amlworld or settings.view == "published"
        settings = replace(settings, features="gfp" if is_gfp_protocol else "history")
    validate_resources(len(ledger), settings)  # `raw` may have been read for another device or feature set
    # A table in memory holds the test labels, and cannot be saved with the settings.
    dataset = {key: None if isinstance(value, ArrowStream) else value for key, value in settings.dataset.items()}
    settings = replace(settings, dataset=dataset)
    split = split or _split_dataset(raw, settings)
    rows = ledger.transactions.take(split.order)
    training_rows = rows.take(split.train)
    if settings.time_origin == "first_row":
        settings = replace(settings, time_origin=int((training_rows if len(training_rows) else rows).time.min()))
    labels = None if ledger.labels is None else TrainingLabels.from_split(ledger, split)
    encoding = Encoding.from_training_rows(training_rows)
    known_labels = None if settings.label_delay is None else get_known_labels(ledger, split)
    if settings.time_scale != "auto":
        time_scale = parse_duration(settings.time_scale)
    elif ledger.is_amlworld or not len(training_rows):
        time_scale = DAY
    else:
        time_scale = select_time_scale(training_rows, rows, labels, encoding, settings)
    context = create_feature_context(settings, encoding, time_scale, len(rows), known_labels)
    training = TrainingDataset(
        settings=settings,
        rows=rows,
        split=split,
        optional_labels=labels,
        context=context,
        families=create_families(settings.features, context, settings.excluded_groups),
    )
    return PreparedDataset(raw, training)


def create_feature_context(
    settings: DataSettings, encoding: Encoding, time_scale: int, row_count: int, known_labels: np.ndarray | None
) -> FeatureContext:
    """Return the context for computing the features of `row_count` rows. `time_scale` is in seconds."""
    return FeatureContext(
        view=settings.view,
        encoding=encoding,
        gfp=GfpSettings.from_params(settings.gfp, time_scale),
        time_scale=time_scale,
        device=resolve_device(settings.device, row_count),
        threads=settings.threads,
        time_origin=int(settings.time_origin),
        scoring_delay=settings.scoring_delay_seconds,
        label_delay=settings.label_delay_seconds,
        known_labels=known_labels,
    )


def _split_dataset(raw: RawDataset, settings: DataSettings) -> Split:
    ledger = raw.ledger
    method: str = settings.split
    if method == "auto":
        release = RELEASES.get(raw.name)
        has_released_coreset = release is not None and (raw.is_download or len(ledger) == release.test_rows.stop)
        method = "file" if has_released_coreset and settings.cuts is None else "time"
    is_labeled = None if ledger.labels is None else ledger.labels != UNLABELED
    label_delay = settings.label_delay_seconds
    split = split_rows(ledger.transactions.time, method, settings.view, settings.cuts, is_labeled, label_delay)
    return replace(split, cuts_hint=LABEL_DELAY_HINT if label_delay else propose_cuts(ledger, split))
