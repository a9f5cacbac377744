"""The pages of the manual, and the examples in them."""

import re

from support.data import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = sorted(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))


def read_page(page):
    return (DOCS / page).read_text(encoding="utf-8")


def find_code_blocks(page):
    """Return the language and the text of each fenced code block of `page`."""
    return re.findall(r"^```(\S*)\n(.*?)^```", read_page(page), re.DOTALL | re.MULTILINE)
