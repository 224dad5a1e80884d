"""Cells that a spreadsheet neither runs nor converts."""

import json
import re

_FORMULA = re.compile(r"['\s]*[=+\-@＝＋－＠]|'*[\t\r]")
# What a spreadsheet would turn into a number, a date, a time, a truth or an error.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(
    rf"true|false|#[a-z0/]+[!?]?|(?=.*\d)([\d .,:/%$€£¥()+-]|(?<=\d)e|[ap]m|{_MONTH})+", re.I
)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
_MAX_CONVERTED = 255  # characters, which is also Excel's limit on text in a formula
_MAX_EXACT = 10**15  # Excel rounds larger integers


def escaped(value: object) -> object:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) >= _MAX_EXACT:
        return f'="{value}"'
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    if isinstance(value, str) and len(value) <= _MAX_CONVERTED and _CONVERTED.fullmatch(value):
        return f'="{value}"'
    return value


def unescaped(cell: str) -> str:
    """The text that this cell stands for."""
    if kept := _KEPT_AS_TEXT.fullmatch(cell):
        return kept[1]
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
