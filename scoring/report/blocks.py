"""The building blocks of a self-contained HTML page, and the rendering of pages and of Matplotlib charts."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amlbase.scoring.report.text import TextTable, escape_markdown

CHART_WIDTH_INCHES = 5.6
CHART_HEIGHT_INCHES = 3.8
CHART_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "amlbase",
    "text.parse_math": False,  # names come from users' files
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class CaptionedSvg(NamedTuple):
    """One image of a gallery."""

    caption: str
    svg: bytes


@dataclass(frozen=True)
class Gallery:
    """A grid of images."""

    images: Iterable[CaptionedSvg]
    title: str = ""
    note: str = ""
    has_small_images: bool = False


@dataclass(frozen=True)
class NoteList:
    """A highlighted list of sentences. It is omitted if empty."""

    notes: Sequence[str]


PageBlock = TextTable | Gallery | NoteList


@dataclass(frozen=True)
class PageSection:
    """A top-level heading and the blocks below it."""

    title: str
    blocks: Sequence[PageBlock]


def render_page(sections: Sequence[PageSection], signature: str) -> str:
    """Return an HTML page with escaped text and embedded images, and `signature` in a comment on its second line."""
    environment = jinja2.Environment(autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(sections=sections, signature=signature)


def render_markdown_page(sections: Sequence[PageSection], signature: str) -> str:
    """Return the tables and notes of `render_page` as Markdown, with `signature` in a comment on its first line."""
    paragraphs = [f"<!-- {signature} -->"]
    for section in sections:
        paragraphs.append(f"# {escape_markdown(section.title)}")
        for block in section.blocks:
            if isinstance(block, TextTable):
                paragraphs.append(block.to_markdown())
            elif isinstance(block, NoteList) and block.notes:
                paragraphs.append("\n".join(f"- {escape_markdown(note)}" for note in block.notes))
    return "\n\n".join(paragraphs) + "\n"


def render_svg(
    plot: Callable[[Axes], object],
    size_inches: tuple[float, float] = (CHART_WIDTH_INCHES, CHART_HEIGHT_INCHES),
    left_margin: float = 0.12,
    bottom_margin: float = 0.13,
) -> bytes:
    """Call `plot` on new axes and return the figure as SVG.

    The margins are fractions of the figure. They are explicit because automatic layout doubles the rendering time.
    """
    svg = io.BytesIO()
    with matplotlib.rc_context(CHART_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser renders the text with its own fonts
        figure = Figure(figsize=size_inches)
        figure.subplots_adjust(left=left_margin, right=0.97, top=0.97, bottom=bottom_margin)
        plot(figure.subplots())
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()


def estimate_left_margin(tick_labels: Iterable[str], width_inches: float = CHART_WIDTH_INCHES) -> float:
    """Return the fraction of the figure's width that the longest of `tick_labels` needs."""
    return min(0.6, (0.2 + 0.075 * max(map(len, tick_labels))) / width_inches)
