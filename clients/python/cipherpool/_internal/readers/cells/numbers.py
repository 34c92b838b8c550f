"""Parses numbers in the many ways that people write them."""

import math
import re
import struct
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from cipherpool_core.study.currency import SIGN

_DRESSED = re.compile(
    rf"([-+(]?) ?({SIGN})? ?([-+(]?)([0-9.,](?:[0-9.,' ]*[0-9.,])?)([eE][-+]?[0-9]{{1,3}})?"
    rf"([-)]?) ?({SIGN})?(\)?)"
)
_NO_CENTS = re.compile(r"(?<=[0-9][.,])(?:--?|\u2014)(?![0-9])")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_PUNCTUATION = str.maketrans("\u2212\u2013\u2019\u00a0\u202f\u2009", "--'   ")
_FULL_WIDTH = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFF5F)}


def _digits(mark: str, other: str) -> re.Pattern[str]:
    western = rf"[1-9]\d{{0,2}}(?P<gap>[{other}' ])\d{{3}}(?:(?P=gap)\d{{3}})*"
    indian = rf"[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return re.compile(rf"(?P<whole>\d*|{western}|{indian})(?:{mark})?")


_MARKS = {"point": _digits(r"\.(?P<part>\d*)", ","), "comma": _digits(r",(?P<part>\d+)", ".")}
_UNGROUP = str.maketrans("", "", ".,' ")


class Number(NamedTuple):
    readings: dict[str, Decimal]
    """The value under each decimal mark that can read the text."""
    currency: str = ""
    shortened: bool = False
    """Whether the text is written as programs write a number whose last digits they have dropped."""


def read_number(text: str) -> Number:
    if not text.isascii():
        text = text.translate(_PUNCTUATION).translate(_FULL_WIDTH)
    dressed = _DRESSED.fullmatch(_NO_CENTS.sub("00", text)) if len(text) <= 400 else None
    if not dressed:
        return Number({})
    first, before, second, body, power, third, after, fourth = dressed.groups("")
    sign = _SIGNS.get(first + second + third + fourth)
    if sign is None or (before and after):
        return Number({})
    readings = {}
    for mark, pattern in _MARKS.items():
        match = pattern.fullmatch(body)
        if match and (match["whole"] or match["part"]) and not (power and match["gap"]):
            readings[mark] = Decimal(f"{sign}{match['whole'].translate(_UNGROUP)}.{match['part'] or ''}{power}")
    shortened = bool(power) and any(_shortened(value, power) for value in readings.values())
    return Number(readings, before or after, shortened)


def _shortened(value: Decimal, power: str) -> bool:
    """Spreadsheets write 1.23E+11 and C's %g writes 1.23457e+06, whereas R's 1e+05 and 2.5e+07 are exact."""
    _, digits, exponent = value.as_tuple()
    return int(exponent) > 0 and (power.startswith("E+") or len(digits) >= 6 or value.adjusted() >= 11)


def plain_value(text: str) -> Decimal | None:
    """Returns the value of a number as a study or a mapping writes it, or None if the text is not one."""
    return read_number(text).readings.get("point")


def scaled(value: Decimal, scale: int) -> tuple[int, bool]:
    """Returns the nearest code, rounding halves away from zero, and whether it is exact apart from float error."""
    numerator, denominator = value.as_integer_ratio()
    size, rest = divmod(abs(numerator) * scale, denominator)
    if 2 * rest >= denominator:
        size, rest = size + 1, denominator - rest
    exact = not rest
    if rest and rest * 1000 < denominator and len(value.as_tuple().digits) >= 12:
        # A double is good to about 15 digits. Subtraction leaves more, but still far below the last place.
        exact = Fraction(rest, denominator) <= max(Fraction(size, 10**14), Fraction(1, 10**9))
    return (-size if numerator < 0 else size), exact


def is_single(value: Decimal, scale: int) -> bool:
    """Returns whether `value` is the first 8 or more digits of the 32-bit float nearest to a code, as 72.099998 is."""
    code, (_, digits, exponent) = scaled(value, scale)[0], value.as_tuple()
    if len(digits) < 8 or abs(code) >= 2**24:
        return False
    (single,) = struct.unpack("f", struct.pack("f", code / scale))
    return math.isclose(single, value, rel_tol=1e-14, abs_tol=0.501 * 10 ** int(exponent))
