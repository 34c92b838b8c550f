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
    "zł": "PLN",
    "Kč": "CZK",
    **dict(zip("₹₩₽₺₪₴₦₱₫", ("INR", "KRW", "RUB", "TRY", "ILS", "UAH", "NGN", "PHP", "VND"), strict=True)),
}
_CODES = (*" ".join(_SIGNS.values()).split(), "AED", "HUF", "IDR", "MYR", "RON", "SAR", "THB", "ZAR")

SIGN = "|".join([r"kr\.|Fr\.", *map(re.escape, (*_SIGNS, *_CODES)), r"[\u20a0-\u20bf]"])
"""A pattern for any sign or code."""


def currencies(sign: str) -> list[str]:
    return _SIGNS.get(sign.rstrip("."), sign).split()
