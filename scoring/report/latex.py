"""Rendering a text table as LaTeX with booktabs rules."""

import re

from amlbase.scoring.report.text import TextTable

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after a line break they would parse as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "−": "$-$",
}
UNSUPPORTED_CHARACTER = re.compile(r"[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿŠšŽžČčŁł]")  # pdfLaTeX fails on one without a glyph


def format_latex_table(table: TextTable) -> str:
    """Return a table environment. The columns of the first of `table.spans` are left-aligned, and the rest right."""
    span_cells = []
    span_rules = []
    first_column = 1
    for span in table.spans:
        span_cells.append(rf"\multicolumn{{{span.column_count}}}{{c}}{{{_escape_latex(span.title)}}}")
        if span.title:
            span_rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + span.column_count - 1}}}")
        first_column += span.column_count
    alignments = ("l" * table.spans[0].column_count).ljust(len(table.header), "r")
    caption = _escape_latex(f"{table.title}. {table.note}")
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        _format_row(span_cells),
        " ".join(span_rules),
        _format_row([_escape_latex(heading) for heading in table.header]),
        r"\midrule",
        *map(_format_row, table.format_rows(_escape_latex, r"\textbf{{{}}}")),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_latex(text: str) -> str:
    """Return `text` on one line with special characters escaped, and unsupported ones as code points like U+6F22."""
    escaped = "".join(LATEX_ESCAPES.get(character, character) for character in " ".join(text.split()))
    return UNSUPPORTED_CHARACTER.sub(lambda match: f"U+{ord(match[0]):04X}", escaped)
