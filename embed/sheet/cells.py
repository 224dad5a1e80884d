"""A column's values. It is of numbers, or of true and false, only if all of its cells are."""

import re

from embed.errors import LookalikeError

# Leading zeros, a dialling code and more digits than a float holds mark a code, which stays text.
_NUMBER = re.compile(r"(?!\+\d{7})[-+]?(0|[1-9]\d{0,14}|(?=\.))(\.\d+)?([eE][-+]\d\d?)?", re.ASCII)
_WITH_COMMA = re.compile(r"[-+]?(0|[1-9][\d.\s]*)(,\d+)+(\.\d+)?([eE][-+]\d\d?)?", re.ASCII)
# As in 1 234,5. Without decimals it may be a code, unless the space is a no-break one.
_GROUPING = re.compile(r"(?<=\d)(\s(?=\d{3}(\s\d{3})*[.,]\d)|[\xa0\u202f](?=\d{3}\b))")
_NO_VALUE = re.compile(r"|-|n/?a|nan|null|none|#n/a|#[\w/]+[!?]", re.IGNORECASE)  # among numbers
_ROUNDED_CODE = re.compile(r"\d([.,]\d{1,10})?E\+(1[1-9]|2[01])")  # Excel's, of 12 to 22 digits
# Full-width forms and the minus sign. NFKC would also turn 10² into 102.
_TO_ASCII = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)} | {0x2212: "-"}


def typed(cells: dict[int, str], decimal_comma: bool) -> list[object]:
    """`cells` are by line. An empty one gives None."""
    filled = {
        line: _GROUPING.sub("", cell.translate(_TO_ASCII))
        for line, cell in cells.items()
        if not _NO_VALUE.fullmatch(cell)
    }
    for line, cell in filled.items():
        if _ROUNDED_CODE.fullmatch(cell):
            raise LookalikeError(
                f"line {line}: {cell!r} looks like a long code that a spreadsheet has rounded: "
                "format its column as text, and enter all of its digits"
            )
    if filled and all(cell.lower() in ("true", "false") for cell in filled.values()):
        truths = {line: cell.lower() == "true" for line, cell in filled.items()}
        return [truths.get(line) for line in cells]
    if filled and all(_NUMBER.fullmatch(c) or _WITH_COMMA.fullmatch(c) for c in filled.values()):
        numbers = {line: _number(line, cell, decimal_comma) for line, cell in filled.items()}
        fractions = {filled[line]: number for line, number in numbers.items() if number % 1}
        if len(fractions) == len({*fractions.values()}):  # else versions, such as 1.1 and 1.10
            return [numbers.get(line) for line in cells]
    return [cell or None for cell in cells.values()]


def _number(line: int, cell: str, decimal_comma: bool) -> float:
    plain = cell.replace(",", ".") if decimal_comma else cell
    thousands = decimal_comma and re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell)
    if thousands or not _NUMBER.fullmatch(plain):
        raise LookalikeError(
            f"line {line}: {cell!r} can be read as two numbers: save it without thousands "
            f"separators, and with a decimal {'comma' if decimal_comma else 'point'}"
        )
    return int(plain) if plain.lstrip("-+").isdigit() else float(plain)
