"""Progress reports where there is no terminal."""

import logging

from amlbase.core import progress


def test_progress_is_logged_at_intervals(caplog, monkeypatch):
    clock_seconds = iter([0, 10, 31, 40, 62])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock_seconds))
    with caplog.at_level(logging.INFO, "amlbase"):
        assert list(progress.iterate_with_progress("abcd", "Model seed 1", "round")) == list("abcd")
    assert caplog.messages == ["Model seed 1: 2 of 4 rounds after 31 s", "Model seed 1: 4 of 4 rounds after 62 s"]
