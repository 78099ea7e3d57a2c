"""Cases: the transactions around a target transaction, as rows, as text and as a prompt for a language model."""

from amlbase.train.export.cases.extraction import extract_case_rows

__all__ = ["extract_case_rows"]
