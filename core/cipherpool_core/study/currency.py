"""The currencies that each sign can stand for, by their codes in ISO 4217."""

import re

_SIGNS = {
    "US$": "USD",
    "R$": "BRL",
    "A$": "AUD",
    "C$": "CAD",
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP",
    "€": "EUR",
    "£": "GBP EGP",
    "¥": "JPY CNY",
    "kr": "SEK NOK DKK ISK",
    "Fr": "CHF",
    "円": "JPY",
    "元": "CNY TWD",
    "Ft": "HUF",
    "zł": "PLN",
    "Kč": "CZK",
    **dict(zip("₹₩₽₺₪₴₦₱₫", ("INR", "KRW", "RUB", "TRY", "ILS", "UAH", "NGN", "PHP", "VND"), strict=True)),
}
_CODES = (*" ".join(_SIGNS.values()).split(), "AED", "IDR", "MYR", "RON", "SAR", "THB", "ZAR")

SIGN = "|".join([r"kr\.|Fr\.", *map(re.escape, (*_SIGNS, *_CODES)), r"[\u20a0-\u20bf]"])
"""A pattern for any sign or code."""


def currencies(sign: str) -> list[str]:
    return _SIGNS.get(sign.rstrip("."), sign).split()


def fits(sign: str, code: str) -> bool:
    """A workbook's format can hold any sign, so an unlisted sign fits a currency, but only one with no listed sign."""
    return code in currencies(sign) or not (re.fullmatch(SIGN, sign) or code in " ".join(_SIGNS.values()))
