"""Translation of the Python keywords that messages name into the names that another interface uses."""

import re
from collections.abc import Mapping

# A keyword is a whole word of a sentence. Backticks inside a path or a name are the user's text.
_KEYWORD_PATTERN = re.compile(r"(?:(?<!\S)|(?<=\s\())`(\w+)`(?=[.,;:!?)]*(?!\S))")


def replace_keywords(message: str, names: Mapping[str, str]) -> str:
    """Replace each keyword in backticks, such as `overwrite`, with its entry in `names`, if it has one."""
    return _KEYWORD_PATTERN.sub(lambda match: names.get(match[1], match[0]), message)
