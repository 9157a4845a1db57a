"""Regexes for the strings that pydantic reads as dates, decimals, addresses and the like."""

from collections.abc import Iterator, Sequence
from decimal import Decimal


def either(*options: str) -> str:
    return "(?:" + "|".join(options) + ")"


NATURAL = "(?:0|[1-9][0-9]*)"
INTEGER = "(?:0|-?[1-9][0-9]*)"
_FRACTION = r"(?:\.[0-9]+)?"
PLAIN_NUMBER = f"-?{NATURAL}{_FRACTION}"
_UNSIGNED = f"{NATURAL}{_FRACTION}(?:[eE][+-]?[0-9]{{1,2}})?"
NUMBER = f"-?{_UNSIGNED}"
COMPLEX = f"{NUMBER}(?:j|[+-]{_UNSIGNED}j)?"

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_BY_FOUR = "(?:0[48]|[2468][048]|[13579][26])"
_MONTH_AND_DAY = either(
    "(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])",
    "(?:0[13-9]|1[0-2])-(?:29|30)",
    "(?:0[13578]|1[02])-31",
)
DATE = either(f"{_YEAR}-{_MONTH_AND_DAY}", f"(?:[0-9]{{2}}{_BY_FOUR}|{_BY_FOUR}00)-02-29")
_HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_MICROSECONDS = r"(?:\.[0-9]{1,6})?"
TIME = f"{_HOUR_AND_MINUTE}(?::[0-5][0-9]{_MICROSECONDS})?"
ZONE = f"(?:Z|[+-]{_HOUR_AND_MINUTE})"


def _some_of(*parts: str) -> str:
    """At least one of the parts, in their order."""
    optional = [f"(?:{part})?" for part in parts]
    return either(*(part + "".join(optional[i + 1 :]) for i, part in enumerate(parts)))


# The counts of digits keep a sum within what a timedelta holds.
_DAYS = _some_of("[0-9]{1,6}Y", "[0-9]{1,6}M", "[0-9]{1,6}W", "[0-9]{1,8}D")
_SECONDS = "T" + _some_of("[0-9]{1,5}H", "[0-9]{1,6}M", f"[0-9]{{1,8}}{_MICROSECONDS}S")
DURATION = "P" + _some_of(_DAYS, _SECONDS)

_HEX = "[0-9a-fA-F]"
HEX_BYTES = f"(?:{_HEX}{{2}})*"


def base64(last_two: str) -> str:
    """Base64 with padding, and with no bits left over in the last character."""
    char = f"[A-Za-z0-9{last_two}]"
    return f"(?:{char}{{4}})*(?:{char}[AQgw]==|{char}{{2}}[AEIMQUYcgkosw048]=)?"


def uuid(version: int | None) -> str:
    third, fourth = (_HEX, _HEX) if version is None else (version, "[89abAB]")
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{third}{_HEX}{{3}}-{fourth}{_HEX}{{3}}-{_HEX}{{12}}"


_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv4_network(length: int) -> str:
    """The networks with a prefix of this length, after which all bits are zero."""
    free = [min(8, max(0, 8 * (index + 1) - length)) for index in range(4)]
    octets = [either(*map(str, range(0, 256, 2**bits))) if bits else _OCTET for bits in free]
    return r"\.".join(octets) + f"/{length}"


def _ipv6() -> Iterator[str]:
    group = f"{_HEX}{{1,4}}"
    yield f"(?:{group}:){{7}}{group}"
    yield rf"::ffff:{_IPV4}"
    for before in range(8):
        after = f"(?:{group}(?::{group}){{0,{6 - before}}})?" if before < 7 else ""
        yield ":".join([group] * before) + "::" + after


_IPV6 = either(*_ipv6())
_IPV6_PREFIXED = f"{_IPV6}/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9])"
_ADDRESSES = {
    "address": (_IPV4, _IPV6),
    "interface": (f"{_IPV4}/(?:3[0-2]|[12]?[0-9])", _IPV6_PREFIXED),
    "network": (either(*map(_ipv4_network, range(33))), _IPV6_PREFIXED),
}
FORMATS = {
    **{
        f"ipv{version}{name}".replace("4address", "4").replace("6address", "6"): pattern
        for name, (four, six) in _ADDRESSES.items()
        for version, pattern in [(4, four), (6, six), ("any", either(four, six))]
    },
    "base64": base64("+/"),
    "base64url": base64("_-"),
    "fraction": either(f"{INTEGER}/[1-9][0-9]*", PLAIN_NUMBER),
    "zoneinfo": "[A-Z][A-Za-z0-9_+-]{1,13}(?:/[A-Z][A-Za-z0-9_+-]{1,13}){0,2}",
}
"""By the name of the `format` that pydantic gives to the type."""

_DOMAIN = r"(?:[A-Za-z0-9][A-Za-z0-9_-]*\.)*[A-Za-z][A-Za-z0-9-]*"
_PORT = (
    "(?::(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?"
)
_HOST = either(_DOMAIN, _IPV4, rf"\[{_IPV6}\]") + _PORT
_USER = "(?:[A-Za-z0-9._~%-]+(?::[A-Za-z0-9._~%-]+)?@)?"
_PATH = r"[A-Za-z0-9._~%!$&'()*+,;=:@/?#\[\]-]*"


def url(schemes: Sequence[str] | None, *, many_hosts: bool) -> str:
    hosts = f"{_USER}{_HOST}" + f"(?:,{_USER}{_HOST})*" * many_hosts
    rest = f"://{hosts}(?:[/?#]{_PATH})?"
    file = f"file:///{_PATH}"
    if schemes is None:
        return either(
            f"[a-z][a-z0-9+]{{0,23}}{rest}", file, f"(?:mailto|urn|tel|data):[a-z0-9+]{_PATH}"
        )
    return either(
        *(file if name == "file" else name.replace("+", r"\+") + rest for name in schemes)
    )


def decimal(digits: int | None, places: int | None) -> str:
    """A number with no exponent, within pydantic's `max_digits` and `decimal_places`."""

    def fraction(most: int) -> str:
        return rf"(?:\.[0-9]{{1,{most}}})?" if most > 0 else ""

    if digits is None:
        return PLAIN_NUMBER if places is None else f"-?{NATURAL}{fraction(places)}"
    if places is None:
        wholes = (f"[1-9][0-9]{{{n}}}{fraction(digits - n - 1)}" for n in range(digits))
        return "-?" + either(f"0{fraction(digits)}", *wholes)
    if digits <= places:
        return rf"-?0\.[0-9]{{1,{digits}}}"
    return f"-?(?:0|[1-9][0-9]{{0,{digits - places - 1}}}){fraction(places)}"


def first_difference(text: str, *, higher: bool) -> Iterator[tuple[int, str]]:
    """For each digit's index: the text before it, and then a higher or a lower digit."""
    for index, char in enumerate(text):
        if char.isdigit() and char != ("9" if higher else "0"):
            digit = f"[{int(char) + 1}-9]" if higher else f"[0-{int(char) - 1}]"
            yield index, text[:index].replace(".", r"\.") + digit


def beyond(bound: Decimal, *, higher: bool, inclusive: bool) -> str:
    """Of the texts of `PLAIN_NUMBER`, those on one side of a bound."""
    anything, options = NATURAL + _FRACTION, []
    for sign, limit, larger in [("", bound, higher), ("-", bound.copy_negate(), not higher)]:
        if limit >= 0:
            options += [sign + one for one in _magnitudes(limit.copy_abs(), larger, inclusive)]
        elif larger:
            options.append(sign + anything)
    return either(*options)


def _magnitudes(bound: Decimal, higher: bool, inclusive: bool) -> Iterator[str]:
    whole, _, fraction = f"{bound:f}".partition(".")
    fraction = fraction.rstrip("0")
    for index, start in first_difference(f"{whole}.{fraction}", higher=higher):
        rest = len(whole) - index - 1
        yield start + (f"[0-9]{{{rest}}}{_FRACTION}" if rest >= 0 else "[0-9]*")
    if inclusive:
        yield rf"{whole}\.{fraction}0*" if fraction else rf"{whole}(?:\.0+)?"
    if higher:
        yield f"[1-9][0-9]{{{len(whole)},}}{_FRACTION}"
        yield rf"{whole}\.{fraction}0*[1-9][0-9]*"
        return
    if len(whole) > 1:
        yield f"[0-9]{{1,{len(whole) - 1}}}{_FRACTION}"
    for length in range(len(fraction)):
        yield rf"{whole}\.{fraction[:length]}" if length else whole
