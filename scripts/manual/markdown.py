"""Markdown for paragraphs, tables, types and values."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

LINE_WIDTH = 120
KEY_TABLE_HEADER = ("Key", "Type", "Default", "Meaning")
TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", dict: "mapping"}
BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}  # by attribute of `msgspec.Meta`


def format_paragraph(text: str) -> str:
    """Return `text` wrapped at LINE_WIDTH."""
    return textwrap.fill(text, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a pipe table. A `|` within a cell is escaped."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def format_names(names: Iterable[str]) -> str:
    """Return `names` as code spans, separated by commas."""
    return ", ".join(f"`{name}`" for name in names)


def format_section_link(heading: str) -> str:
    """Return a link to the section of this page that has `heading`."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading[0].lower()}{heading[1:]}](#{anchor})"


def format_value(value: Any) -> str:
    """Return `value` as a code span, in the syntax of the command line."""
    return "`" + msgspec.json.encode(value).decode().replace('"', "") + "`"


def format_type(annotation: Any) -> str:
    """Return the values that `annotation` accepts, with their bounds. None is omitted, since it only means unset.

    Raises:
        KeyError: For a type without a description, such as `Any`.
    """
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        base_type, constraints = arguments
        bounds = {symbol: getattr(constraints, name) for name, symbol in BOUND_SYMBOLS.items()}
        conditions = [f"{symbol} {bound}" for symbol, bound in bounds.items() if bound is not None]
        return f"{format_type(base_type)} {' and '.join(conditions)}"
    if origin is Literal:
        return format_names(arguments)
    if origin in (Union, UnionType):
        return " or ".join(format_type(argument) for argument in arguments if argument is not NoneType)
    if origin is list:
        return f"list of {format_type(arguments[0])}"
    return TYPE_NAMES[origin or annotation]
