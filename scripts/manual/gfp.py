"""The section on the parameters of the Graph Feature Preprocessor."""

from amlbase.features.gfp_descriptions import GFP_PARAM_DESCRIPTIONS
from amlbase.features.gfp_settings import complete_params
from manual.markdown import KEY_TABLE_HEADER, format_paragraph, format_table, format_type, format_value

INTRODUCTION = (
    "The names are Snap ML's, and `gfp_signals` takes them without the prefix as `params={...}`. The default windows "
    "are those at a `time_scale` of one day. [Features](features.md#settings) explains how they interact."
)


def build_gfp_blocks() -> list[str]:
    """Return the section with a row per `gfp` key."""
    rows = []
    for name, default in sorted(complete_params().items()):
        type_text = format_type(list[int] if isinstance(default, list) else type(default))
        rows.append([f"`gfp.{name}`", type_text, format_value(default), GFP_PARAM_DESCRIPTIONS[name]])
    return ["## GFP keys", format_paragraph(INTRODUCTION), format_table(KEY_TABLE_HEADER, rows)]
