"""The demo dataset: generated transactions with AMLworld's statistics. Scores on it do not transfer to AMLworld."""

from amlbase.ledger.synth.accounts_file import write_demo_account_table
from amlbase.ledger.synth.generate import GENERATOR_VERSION, generate_demo_ledger, is_demo_dataset
from amlbase.ledger.synth.writer import write_demo_dataset

__all__ = [
    "GENERATOR_VERSION",
    "generate_demo_ledger",
    "is_demo_dataset",
    "write_demo_account_table",
    "write_demo_dataset",
]
