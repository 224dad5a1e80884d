"""The manual's pages, and the examples in them."""

import re

from tests.commands import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language, pages=MANUAL):
    blocks = rf"^```{language}\n(.*?)^```"
    return [code for page in pages for code in re.findall(blocks, page.read_text(), re.S | re.M)]
