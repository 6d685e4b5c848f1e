"""Users' text, in forms that neither a terminal nor a spreadsheet acts on."""

import re


def printable(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def cell(label: str | int) -> str | int:
    """A spreadsheet would take a label such as =1+1 for a formula."""
    return f"'{label}" if isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@")) else label
