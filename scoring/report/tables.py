"""The tables of a report that the terminal shows."""

from amlbase.scoring.published import RELEASES
from amlbase.scoring.report.metric_tables import build_coreset_table, build_difference_table, build_full_test_table
from amlbase.scoring.report.provenance_tables import build_overview_table
from amlbase.scoring.report.text import TextTable
from amlbase.scoring.results import Results


def build_console_tables(results: Results) -> list[TextTable]:
    """Return the overview and the main metrics.

    The coreset's table is included only for AMLworld-Compact's datasets, for a coreset that the user provided, and if
    a model has no other metrics.
    """
    full_test_table = build_full_test_table(results)
    coreset_table = build_coreset_table(results)
    tables = [build_overview_table(results), full_test_table, build_difference_table(results)]
    has_coreset_only_model = len(full_test_table.rows) < len(coreset_table.rows)
    if results.dataset in RELEASES or results.provenance.coreset == "given" or has_coreset_only_model:
        tables.append(coreset_table)
    return [table for table in tables if table.rows]
