"""Reading `predict`'s input, and as much of its history as the models need."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.family import FeatureContext
from amlbase.features.history.label_history import LABEL_HISTORY
from amlbase.ledger import Ledger, ReadSchema, Transactions
from amlbase.ledger.io.reader import RowSelector
from amlbase.models import Model
from amlbase.train.commands.predict.history import attach_labels, detach_labels, is_cold_start, read_history
from amlbase.train.commands.predict.lookback import get_lookback_seconds, validate_history
from amlbase.train.commands.predict.trimming import find_history_window, mark_needed_rows
from amlbase.train.config.settings import DataSettings
from amlbase.train.export.manifest import ExportManifest
from amlbase.train.export.migrations import format_1
from amlbase.train.stages.loading import read_table


@dataclass(frozen=True)
class InputReader:
    """Reads tables like the export's training file, except for the dataset keys of `settings`."""

    manifest: ExportManifest
    settings: DataSettings

    def read_ledger(self, source: Any, labels: bool = False, select_rows: RowSelector | None = None) -> Ledger:
        """Return a path's or a DataFrame's rows. See `amlbase.ledger.read_ledger` for the other arguments."""
        schema = ReadSchema(**self.manifest.reading)
        ledger = read_table(source, self.settings, labels=labels, training_schema=schema, select_rows=select_rows)
        format_1.validate_category_columns(ledger, self.manifest.encoding)
        return ledger

    def read_needed_history(
        self,
        history: Any,
        input_rows: Transactions,
        models: Sequence[Model],
        family_names: Collection[str],
        context: FeatureContext,
    ) -> tuple[Transactions | None, np.ndarray | None]:
        """Return the validated history and, if the models read labels, one for each of its rows and the input's."""
        reads_labels = LABEL_HISTORY in family_names
        lookback_seconds = 0 if is_cold_start(history) else get_lookback_seconds(models, family_names, context)

        def read_valid_rows(select_rows: RowSelector | None) -> Transactions | None:
            def read_source(source: Any) -> Transactions:
                ledger = self.read_ledger(source, reads_labels, select_rows)
                return attach_labels(ledger) if reads_labels else ledger.transactions

            rows = read_history(history, read_source, input_rows)
            validate_history(input_rows, rows, self.manifest.training_ledger, lookback_seconds, context.time_scale)
            return rows

        window = find_history_window(models, family_names, context)
        if window is None:
            rows = read_valid_rows(None)
            return detach_labels(rows, len(input_rows)) if reads_labels else (rows, None)
        select_rows = partial(mark_needed_rows, input_start_time=int(input_rows.time.min()), window=window)
        try:
            rows = read_valid_rows(select_rows)
        except AmlbaseError:  # older rows can refute the error, as if the input's accounts were dormant
            rows = read_valid_rows(None)
        return rows and rows.take(select_rows(rows.time)), None
