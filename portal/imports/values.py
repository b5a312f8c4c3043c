"""Numbers and dates as spreadsheets write them. Each reader gives every meaning that a text can have."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal

_SYMBOLS = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN"),
    "US$": ("USD",),
    "€": ("EUR",),
    "£": ("GBP",),
    "¥": ("JPY", "CNY"),
    "₹": ("INR",),
    "₩": ("KRW",),
}
_CURRENCY = re.compile(r"US\$|[$€£¥₹₩]|(?<![A-Za-z])(?!GPU|CPU|RAM|VAT)[A-Z]{3}(?![A-Za-z])")
_MONTH_NAMES = (
    "january januar janvier janv enero ene",
    "february februar février févr febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.IGNORECASE)
_TIME = re.compile(
    r"(?:T|,?\s+)(?P<clock>\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?P<half>[ap]m)?\s*(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?$",
    re.IGNORECASE,
)
# Beyond this many digits, a spreadsheet has only the noise of its binary fractions.
_SPREADSHEET = Context(prec=15)
_SERIAL_ZERO = datetime.combine(date(1899, 12, 30), time())


def require_currency(text: str, currency: str) -> None:
    for sign in _CURRENCY.findall(text):
        if currency not in _SYMBOLS.get(sign, (sign,)):
            raise ValueError(f"is in {sign}, and GPUyard counts in {currency}")


def amounts(text: str, currency: str) -> dict[str, Decimal]:
    """The number is read first, so that the letters of `#DIV/0!` or `TBD` are not taken for a currency."""
    meanings = numbers(_CURRENCY.sub("", text))
    require_currency(text, currency)
    return meanings


def numbers(text: str) -> dict[str, Decimal]:
    """By the decimal mark that each meaning takes for granted."""
    bare = text.replace("−", "-").strip()
    if bracketed := re.fullmatch(r"\((.*)\)|(.*\d)-", bare):  # as accountants write a negative amount
        bare = f"-{bracketed[1] or bracketed[2]}"
    sign, bare = "-" if bare.startswith("-") else "", re.sub(r"^[+-]\s*", "", bare)
    meanings = {}
    for mark, group in (("point", ","), ("comma", ".")):
        whole, _, fraction = bare.partition("," if group == "." else ".")
        grouped = re.fullmatch(rf"[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{2,3}})*[{group}'’\s]\d{{3}}", whole)
        digits = (re.sub(r"\D", "", whole) if grouped else whole) + f".{fraction}" * bool(fraction)
        if (grouped or group not in whole) and re.fullmatch(
            r"(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d\d?)?", digits, re.ASCII
        ):
            meanings[mark] = Decimal(f"{_SPREADSHEET.normalize(Decimal(sign + digits)):f}")
    if not meanings:
        raise ValueError("is not a number")
    return meanings


def moments(text: str) -> dict[str, datetime]:
    """By the order of day, month and year that each meaning takes for granted. The key is "" where none is."""
    text = _WEEKDAY.sub("", " ".join(text.split()))
    meanings: dict[str, datetime] = {}
    if re.fullmatch(r"[2-7]\d{4}(?:[.,]\d+)?", text):  # a spreadsheet's count of days
        meanings[""] = _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    else:
        clock = _TIME.search(text)
        for order, (year, month, day) in _date_parts(text[: clock.start()] if clock else text).items():
            with suppress(ValueError):
                century = 0 if len(year) > 2 else 2000 if int(year) < 70 else 1900
                found = date(int(year) + century, int(month), int(day))
                meanings[order] = datetime.combine(found, _time(clock) if clock else time())
    meanings = {order: moment for order, moment in meanings.items() if 1970 <= moment.year < 2200}
    if not meanings:
        raise ValueError("is not a date such as 2026-03-31")
    return meanings


def _date_parts(text: str) -> dict[str, tuple[str, str, str]]:
    """Year, month and day."""
    if packed := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        return {"": (packed[1], packed[2], packed[3])}
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\bde\b|[年月日]", " ", text.casefold()))
    if len(parts) != 3 or any(len(part) > 4 for part in parts if part.isdecimal()):
        return {}
    first, second, third = parts
    if len(first) == 4 and first.isdecimal():
        return {"": (first, _month(second), third)}
    if len(third) == 1:
        return {}
    if not first.isdecimal():
        return {"": (third, _month(first), second)}
    if not second.isdecimal():
        return {"": (third, _month(second), first)}
    if "." in text and int(second) <= 12:  # Where dates have dots, the day comes first.
        return {"": (third, second, first)}
    orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
    return orders | ({"ymd": (first, second, third)} if len(first) == len(second) == len(third) == 2 else {})


def _month(word: str) -> str:
    named = [n for n, names in enumerate(_MONTH_NAMES, 1) if any(it.startswith(word) for it in names.split())]
    return str(named[0]) if len(named) == 1 and len(word) >= 3 else word


def _time(found: re.Match[str]) -> time:
    hour, _, rest = found["clock"].partition(":")
    hours = int(hour) % 12 + 12 * (found["half"].lower() == "pm") if found["half"] and int(hour) <= 12 else int(hour)
    return time.fromisoformat(f"{hours:02}:{rest}{(found['zone'] or '').upper().replace('UTC', 'Z')}")
