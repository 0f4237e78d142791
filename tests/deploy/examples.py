"""The fenced examples of the manual, so that tests run the very text that users read."""

import re
from typing import NamedTuple

from harness.paths import REPOSITORY


class Example(NamedTuple):
    page: str
    heading: str
    language: str
    text: str


def examples():
    for page in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]:
        heading = ""
        for match in re.finditer(r"^```(\w*)\n(.*?)^```|^#+ ([^\n]*)", page.read_text(), re.M | re.S):
            heading = match[3] or heading
            if match[2]:
                yield Example(page.name, heading, match[1], match[2])


def example(page, heading):
    (text,) = (found.text for found in examples() if (found.page, found.heading) == (page, heading))
    return text
