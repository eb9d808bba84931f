"""Numbers, lengths and key-value files, as scanners write them and people save them."""

import re
from codecs import BOM_UTF8
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from diffnaf.core.errors import InputError
from diffnaf.io.files import reading

LARGEST_TEXT_BYTES = 16_000_000
MOST_VIEWS = 20_000
NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
_LARGEST_NUMBER = 1e15
# In the spellings of people, scanners, NIfTI and ImageJ, which escapes the micro sign.
MM_PER_UNIT = {
    **dict.fromkeys(["m", "meter"], 1e3),
    **{"cm": 10.0, "mm": 1.0, "nm": 1e-6},
    **dict.fromkeys(["um", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "microns"], 1e-3),
    **dict.fromkeys(["in", "inch"], 25.4),
}


def read_text(path: Path) -> str:
    with reading(path, "Check the path."):
        if path.stat().st_size > LARGEST_TEXT_BYTES:
            raise InputError(
                f"{path} is larger than {LARGEST_TEXT_BYTES // 10**6} MB, the limit for a scan's settings."
            )
        stored = path.read_bytes().removeprefix(BOM_UTF8)
    # The first encoding that fits is taken: the library's own ranking is made for prose, and misreads numbers.
    fitting = from_bytes(stored, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    text = str(min(fitting, key=lambda match: min(map(_ENCODINGS.index, match.could_be_from_charset))))
    if "\0" in text[:100]:
        raise InputError(f"{path} is not text, or is UTF-16 without a byte order mark. Save it as UTF-8.")
    return text.replace("\N{MINUS SIGN}", "-")


def to_number(text: str) -> float:
    """With a decimal point or comma."""
    if not NUMBER.fullmatch(text) or abs(number := float(text.replace(",", "."))) > _LARGEST_NUMBER:
        raise InputError(f"'{text[:30]}' is not a number. Use one decimal mark, and no grouping.")
    return number


def mm_per(unit: str) -> float:
    if (unit := unit.strip()).casefold() not in MM_PER_UNIT:
        raise InputError(f"'{unit[:30]}' is not a unit of length. Use one of m, cm, mm, um, nm or in.")
    return MM_PER_UNIT[unit.casefold()]


class Entries:
    """The `key = value` or `key : value` lines of a file, in any letter case, spacing and punctuation.

    A key is asked for as "section/key", or as "key" for its first place in any section. Of several keys, the first
    that the file has is taken. `used` collects what was read.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.used = path, dict[str, float | str]()
        self._values: dict[tuple[str, str], str] = {}
        section = ""
        for line in map(str.strip, text.splitlines()):
            if line.startswith("["):
                section = _plain(line.partition("]")[0])
                self._values[section, ""] = line
            elif len(parts := re.split("[=:]", line, maxsplit=1)) == 2 and (value := parts[1].strip(' \t"')):
                for place in section, "":
                    self._values.setdefault((place, _plain(parts[0])), value)

    def __contains__(self, key: str) -> bool:
        """ "section/" asks for a whole section."""
        return _place(key) in self._values

    def text(self, *keys: str, default: str | None = None) -> str:
        if (key := self._first(keys, default is None)) is None:
            return default or ""
        self.used[key] = self._values[_place(key)]
        return self._values[_place(key)]

    def number(self, *keys: str, default: float | None = None) -> float:
        if (key := self._first(keys, default is None)) is None:
            return default or 0.0
        try:
            self.used[key] = number = to_number(self.text(key))
        except InputError as error:
            raise InputError(f"{key}: {error}") from error
        return number

    def optional(self, *keys: str) -> float | None:
        return self.number(*keys) if any(key in self for key in keys) else None

    def count(self, *keys: str, most: int = MOST_VIEWS) -> int:
        text = self.text(*keys)
        # 2,000 and 2.000 could each be two or two thousand.
        if not re.fullmatch(r"\d{1,9}([.,](0{1,2}|0{4,}))?", text, re.ASCII) or not 1 <= self.number(*keys) <= most:
            raise InputError(f"{keys[0]} is '{text[:30]}'. Give a whole number from 1 to {most}, with no grouping.")
        return int(self.number(*keys))

    def _first(self, keys: tuple[str, ...], required: bool) -> str | None:
        key = next((key for key in keys if key in self), None)
        if key is None and required:
            raise InputError(f"It has no entry {keys[0]}. Restore the file, or describe the scan in a scan.toml.")
        return key


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _place(key: str) -> tuple[str, str]:
    section, _, name = key.rpartition("/")
    return _plain(section), _plain(name)
