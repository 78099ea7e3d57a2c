"""The rows of a comparison, and the labels that tell them apart: by settings, else by directory name or date."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from amlbase.scoring.paired import RunOutcomes
from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.metric_tables import format_model_label
from amlbase.scoring.report.text import format_settings, format_timestamp
from amlbase.scoring.results import ModelResult, Results

DEFAULT_VALUE_LABEL = "default"  # provenance records only the settings that differ from their defaults
DIGEST_SUFFIX = re.compile(r"-[0-9a-f]{8}$")  # of a default output directory


@dataclass(frozen=True, eq=False)
class ComparisonEntry:
    """One model of one export or report."""

    source: str  # the directory that it was read from
    results: Results
    model: ModelResult
    prediction_digest: str  # of the model's probabilities and thresholds
    outcomes: list[RunOutcomes] | None = None  # one per seed, if paired differences are requested and possible
    settings: str = ""  # what distinguishes it from the other entries; set by `label_entries`
    created_at: str | None = None  # in ISO 8601, for an export that is scored again; by default `results.scored_at`

    @property
    def test_set_digest(self) -> str:
        return self.results.test_part or self.results.configuration

    @property
    def name(self) -> str:
        return format_model_label(self.model, self.results)

    @property
    def label(self) -> str:
        return f"{self.name} {self.settings}".strip()

    @property
    def has_known_settings(self) -> bool:
        """False for predictions that amlbase did not make."""
        return self.results.provenance.view is not None and self.model.role != "submitted"

    @property
    def model_settings(self) -> dict[str, Any]:
        """The model's non-default settings. For an ensemble, its composition and its members' settings."""
        provenance = self.results.provenance
        ensemble = self.results.ensemble
        if self.model.role != "ensemble" or ensemble is None:
            return provenance.get_model(self.model.model).changed
        short_names = [member.partition("+")[0] for member in ensemble.members]
        names = short_names if len(set(short_names)) == len(short_names) else ensemble.members
        settings = {"models": f"[{','.join(names)}]", "features": provenance.features}
        for member in ensemble.members:
            settings |= provenance.get_model(member).changed
        return settings

    @property
    def export_settings(self) -> dict[str, Any]:
        """The view and the non-default settings that apply to all models of the export."""
        provenance = self.results.provenance
        return provenance.changed | provenance.delays | {"view": provenance.view} if self.has_known_settings else {}

    @property
    def secondary_settings(self) -> dict[str, Any]:
        """Settings that are shown only where the others do not distinguish two entries."""
        if not self.has_known_settings:
            return {}
        provenance = self.results.provenance
        ensemble = self.results.ensemble
        seeds = ensemble.seeds if ensemble and self.model.role == "ensemble" else [run.seed for run in self.model.runs]
        return {
            "features": provenance.features,
            "split": provenance.split,
            "time_scale": provenance.time_scale,
            "seeds": f"[{','.join(map(str, seeds))}]",
            "threshold_rule": ensemble and ensemble.rule,
        }


def label_entries(entries: Sequence[ComparisonEntry]) -> list[ComparisonEntry]:
    """Return the entries with `settings` that make their labels unique on each test set.

    Ensembles of a single model are dropped, and so are repeats of the same predictions, such as a sweep's references.
    """
    entries = [entry for entry in entries if entry.model.model != ENSEMBLE or not entry.results.sole_ensemble_member]
    export_keys = _find_differing_keys([entry.export_settings for entry in entries if entry.has_known_settings])
    export_keys |= {key: None for entry in entries for key in entry.results.provenance.delays}  # stated even if shared
    has_several_sources = len({entry.source for entry in entries}) > 1
    labeled_entries: dict[ComparisonEntry, ComparisonEntry] = {}
    for same_name in group_entries(entries, lambda entry: entry.name):
        is_unique_name = len(same_name) == 1 and has_several_sources
        keys = export_keys | (same_name[0].model_settings if is_unique_name else _find_differing_model_keys(same_name))
        for same_test_set in group_entries(same_name, lambda entry: entry.test_set_digest):
            labeled_entries |= _label_variants(same_test_set, list(keys))
    return [labeled_entries[entry] for entry in entries if entry in labeled_entries]


def describe_sources(entries: Sequence[ComparisonEntry]) -> list[str]:
    """Return a distinct label for each entry: its directory's name, or its date if that name ends in a digest."""
    for uses_full_path, precision in ((False, "day"), (True, "minute"), (True, "second")):
        labels = [_describe_source(entry, uses_full_path, precision) for entry in entries]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} #{number}" for number, label in enumerate(labels, start=1)]


def _label_variants(entries: list[ComparisonEntry], keys: list[str]) -> dict[ComparisonEntry, ComparisonEntry]:
    """Label entries that share a name and a test set. Map the first of each set of repeats to its labeled copy."""
    repeat_groups = group_entries(entries, lambda entry: entry.prediction_digest)
    labels = {}
    for repeats in repeat_groups:
        first = repeats[0]
        # A setting that differs among repeats has no effect on the predictions.
        ineffective_keys = _find_differing_keys([entry.export_settings | entry.model_settings for entry in repeats])
        labels[first] = _format_entry_settings(first, [key for key in keys if key not in ineffective_keys])
        if not labels[first] and len(repeat_groups) > 1:
            labels[first] = _format_entry_settings(first, keys)

    for same_label in group_entries(labels, labels.get):
        secondary_keys = _find_differing_keys([entry.secondary_settings for entry in same_label])
        for entry in same_label:
            settings = {key: value for key, value in entry.secondary_settings.items() if key in secondary_keys}
            labels[entry] = f"{labels[entry]} {format_settings(settings)}".strip()

    for same_label in group_entries(labels, labels.get):
        if len(same_label) > 1 or (len(labels) > 1 and not labels[same_label[0]]):
            for entry, source_label in zip(same_label, describe_sources(same_label), strict=True):
                labels[entry] = f"{labels[entry]} {source_label}".strip()
    return {entry: replace(entry, settings=label) for entry, label in labels.items()}


def _format_entry_settings(entry: ComparisonEntry, keys: list[str]) -> str:
    values = entry.export_settings | entry.model_settings
    known_keys = [key for key in keys if key in values or entry.has_known_settings]
    return format_settings({key: values.get(key, DEFAULT_VALUE_LABEL) for key in known_keys})


def _describe_source(entry: ComparisonEntry, uses_full_path: bool, precision: str) -> str:
    directory_name = Path(entry.source).resolve().name
    if DIGEST_SUFFIX.search(directory_name):
        return f"scored {format_timestamp(entry.created_at or entry.results.scored_at, precision)}"
    return f"out={entry.source if uses_full_path else directory_name}"


def _find_differing_model_keys(entries: list[ComparisonEntry]) -> dict[str, Any]:
    """Members' settings are compared only among ensembles of the same members, since those tell the others apart."""
    compositions = [{key: entry.model_settings.get(key) for key in ("models", "features")} for entry in entries]
    keys = _find_differing_keys(compositions)
    for same_members in group_entries(entries, lambda entry: entry.model_settings.get("models")):
        keys |= _find_differing_keys([entry.model_settings for entry in same_members])
    return keys


def _find_differing_keys(settings_by_entry: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the keys that are missing from a dict or differ between two, as an ordered set."""
    return {
        key: None
        for settings in settings_by_entry
        for key, value in settings.items()
        if any(key not in other or other[key] != value for other in settings_by_entry)
    }


def group_entries(
    entries: Iterable[ComparisonEntry], get_key: Callable[[ComparisonEntry], Hashable]
) -> list[list[ComparisonEntry]]:
    """Return the entries with equal keys as lists, in order of first occurrence."""
    groups = defaultdict(list)
    for entry in entries:
        groups[get_key(entry)].append(entry)
    return list(groups.values())
