"""Checks for the values in a hand-written TOML file. Each takes what was written, and returns what it means."""

import tomllib
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from diffnaf.core.errors import InputError
from diffnaf.io.files import reading
from diffnaf.io.text import to_number

Reader = Callable[[Any], Any]


def read_toml(path: Path, written: str) -> dict[str, Any]:
    with reading(path, 'Write it as TOML, with names and lengths in quotes: pixel = "0.2 mm".'):
        return tomllib.loads(written)


def known_keys(table: Any, names: Collection[str], other_names: Mapping[str, str] | None = None) -> dict[str, Any]:
    """In lower case. `other_names` are those that people may try instead."""
    if not isinstance(table, dict):
        raise InputError("Give a table of keys, as in { key = 1 }.")
    known = {}
    for written, value in table.items():
        if (key := written.lower().replace("-", "_")) not in names:
            near = (other_names or {}).get(key) or next(iter(get_close_matches(key[:50], names, 1, 0.5)), None)
            cure = f"Did you mean {near}?" if near else f"The keys are {', '.join(names)}."
            raise InputError(f"Unknown key '{written[:50]}'. {cure}")
        if key in known:
            raise InputError(f"The key {key} stands twice. Remove one.")
        known[key] = value
    return known


def table_of(readers: Mapping[str, Reader]) -> Reader:
    def read(table: Any) -> dict[str, Any]:
        values = known_keys(table, readers)
        for key, value in values.items():
            try:
                values[key] = readers[key](value)
            except InputError as error:
                raise InputError(f"{key}: {error}") from error
        return values

    return read


def version_up_to(newest: int) -> Reader:
    def read(value: Any) -> int:
        if whole(value) > newest:
            raise InputError(f"This diffnaf reads up to version {newest}. Upgrade it.")
        return whole(value)

    return read


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError("Give text, in quotes.")
    return value.strip()


def flag(value: Any) -> bool:
    return one_of("true", "false")(str(value)) == "true"


def number(value: Any) -> float:
    return to_number(str(value).strip())


def positive(value: Any) -> float:
    if not number(value) > 0:
        raise InputError(f"Give a number above 0, not {value}.")
    return number(value)


def whole(value: Any, least: int = 1) -> int:
    if number(value) % 1 or not least <= number(value) < 2**31:
        raise InputError(f"Give whole numbers of {least} or more, not {value}.")
    return int(number(value))


def one_of(*choices: str) -> Reader:
    def read(value: Any) -> str:
        if (choice := text(value).lower().replace("counterclock", "anticlock")) not in choices:
            raise InputError(f"'{choice[:50]}' is not one of {', '.join(choices)}.")
        return choice

    return read


def each(read: Reader, fewest: int = 1) -> Reader:
    """A list, or one value for a list of one."""

    def read_each(value: Any) -> list[Any]:
        values = value if isinstance(value, list) else [value]
        if len(values) < fewest:
            raise InputError("The list is empty.")
        return [read(one) for one in values]

    return read_each


def several(read: Reader, count: int, repeat: bool = True) -> Reader:
    """So many values or, if it may `repeat`, one for them all."""

    def read_several(value: Any) -> tuple[Any, ...]:
        values = each(read)(value)
        if len(values) != count and not (repeat and len(values) == 1):
            raise InputError(f"Give {'one value or ' * repeat}a list of {count}, not {len(values)}.")
        return tuple(values * (count // len(values)))

    return read_several
