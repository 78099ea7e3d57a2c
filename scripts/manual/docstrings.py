"""The summary and the Google-style `Attributes:` section of a dataclass's docstring."""

import inspect
import re

ATTRIBUTES_SECTION = re.compile(r"^Attributes:\n((?: +.*\n?)+)", re.MULTILINE)
ATTRIBUTE_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def get_summary(settings_class: type) -> str:
    """Return the first paragraph of the docstring of `settings_class`, on one line."""
    return " ".join(inspect.cleandoc(settings_class.__doc__ or "").partition("\n\n")[0].split())


def get_field_meaning(settings_class: type, field_name: str) -> str:
    """Return the entry of `field_name` in the first class along the MRO that has one. Raise LookupError if none has."""
    for base_class in settings_class.__mro__:
        section = ATTRIBUTES_SECTION.search(inspect.cleandoc(base_class.__doc__ or ""))
        meanings = dict(ATTRIBUTE_ENTRY.findall(section[1])) if section else {}
        if field_name in meanings:
            return " ".join(meanings[field_name].split())
    raise LookupError(f"The `Attributes:` section of {settings_class.__name__} has no entry for {field_name}")
