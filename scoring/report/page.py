"""The report of `score`: a self-contained HTML page, and its tables in Markdown."""

from amlbase.scoring.report.blocks import Gallery, NoteList, PageBlock, PageSection, render_markdown_page, render_page
from amlbase.scoring.report.caveats import list_caveats
from amlbase.scoring.report.charts import render_charts
from amlbase.scoring.report.drawings import EXAMPLE_LEGEND, draw_example
from amlbase.scoring.report.metric_tables import build_primary_tables, build_secondary_tables
from amlbase.scoring.report.provenance_tables import build_overview_table, build_provenance_tables
from amlbase.scoring.report.text import TextTable
from amlbase.scoring.report.time_series import build_time_series_gallery, build_time_series_table
from amlbase.scoring.results import Results

SIGNATURE = "Written by amlbase score"  # identifies files that a rerun may replace


def render_html(results_by_dataset: list[Results]) -> str:
    """Return report.html, with one section per dataset."""
    return render_page(_build_sections(results_by_dataset), SIGNATURE)


def render_markdown(results_by_dataset: list[Results]) -> str:
    """Return report.md, which has the content of report.html without the images."""
    return render_markdown_page(_build_sections(results_by_dataset), SIGNATURE)


def _build_sections(results_by_dataset: list[Results]) -> list[PageSection]:
    return [PageSection(results.dataset, _build_blocks(results)) for results in results_by_dataset]


def _build_blocks(results: Results) -> list[PageBlock]:
    """Return the report's non-empty blocks in order. Images are rendered only when a gallery is iterated."""
    examples = None
    if results.examples:
        examples = Gallery(
            images=map(draw_example, results.examples),
            title="Examples of true positives, false positives and false negatives",
            note=EXAMPLE_LEGEND,
            has_small_images=True,
        )
    blocks = [
        build_overview_table(results),
        NoteList(list_caveats(results)),
        *build_primary_tables(results),
        build_time_series_gallery(results),
        Gallery(render_charts(results)),
        examples,
        build_time_series_table(results),
        *build_secondary_tables(results),
        *build_provenance_tables(results),
    ]
    return [block for block in blocks if block and (not isinstance(block, TextTable) or block.rows)]
