"""Hand-written TOML files as pydantic models: the kinds of value that they share, and errors of one line."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from diffnaf.core.errors import InputError
from diffnaf.io.files import naming, reading
from diffnaf.io.text import to_number

_TYPED = str.maketrans("\u201c\u201d\u201e\u2018\u2019\xa0", '"""\'\' ')
_TEXT = "Give text, in quotes."
_TABLE = "Give a table of keys, as in {{ key = 1 }}."
_MESSAGES = {
    "missing": "It needs the key {key}. Add it.",
    "literal_error": "{input!r:.50} is not one of {expected}.",
    "greater_than": "Give a number above {gt:g}, not {input}.",
    "greater_than_equal": "Give whole numbers of {ge} or more, not {input}.",
    "less_than": "Give whole numbers below {lt}, not {input}.",
    "int_from_float": "Give a whole number, not {input}.",
    "too_short": "The list is empty.",
    **dict.fromkeys(["bool_type", "bool_parsing"], "Give true or false."),
    **dict.fromkeys(["string_type", "string_too_short", "string_pattern_mismatch"], _TEXT),
    **dict.fromkeys(["model_type", "dict_type"], _TABLE),
    "value_error": "{error}",
}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def several(count: int, repeat: bool = True) -> BeforeValidator:
    """So many values or, if it may `repeat`, one for them all."""

    def filled(value: Any) -> list[Any]:
        values = listed(value)
        if len(values) != count and not (repeat and len(values) == 1):
            raise InputError(f"Give {'one value or ' * repeat}a list of {count}, not {len(values)}.")
        return values * (count // len(values))

    return BeforeValidator(filled)


def version_up_to(newest: int) -> AfterValidator:
    def known(version: int) -> int:
        if version > newest:
            raise InputError(f"This diffnaf reads up to version {newest}. Upgrade it.")
        return version

    return AfterValidator(known)


_numeric = BeforeValidator(lambda value: to_number(str(value).strip()))
AnyCase = BeforeValidator(lambda value: str(value).strip().lower().replace("counterclock", "anticlock"))
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Flag = Annotated[bool, AnyCase]
Number = Annotated[float, _numeric]
Positive = Annotated[float, Field(gt=0), _numeric]
Whole = Annotated[int, Field(ge=1, lt=2**31), _numeric]
FromZero = Annotated[int, Field(ge=0, lt=2**31), _numeric]
type Each[T] = Annotated[list[T], Field(min_length=1), BeforeValidator(listed)]


class Table(BaseModel):
    """Its keys may be in any letter case, with hyphens for underscores. People may try `other_names` instead."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, defer_build=True)
    other_names: ClassVar[dict[str, str]] = {}

    @classmethod
    def read(cls, path: Path, text: str) -> Self:
        """Validators find the file's folder in their context."""
        # Text editors curl quotes and harden spaces. Within straight quotes, they are meant.
        text = re.sub(r"(?m)^[^\"'\n]*", lambda start: start[0].translate(_TYPED), "\n".join(text.splitlines()))
        with reading(path, 'Write it as TOML, with names and lengths in quotes, as in "0.2 mm", and forward slashes.'):
            table = tomllib.loads(text)
        with naming(path):
            try:
                return cls.model_validate(table, context=path.parent)
            except ValidationError as error:
                raise InputError(_first_fault(error)) from error

    def stated(self) -> dict[str, Any]:
        """The keys that the file has."""
        return {key: value for key, value in self if key in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        names, known = [field.alias or name for name, field in cls.model_fields.items()], {}
        for written, value in table.items():
            if (key := written.lower().replace("-", "_")) not in names:
                near = cls.other_names.get(key) or next(iter(get_close_matches(key[:50], names, 1, 0.5)), None)
                cure = f"Did you mean {near}?" if near else f"The keys are {', '.join(names)}."
                raise InputError(f"Unknown key {written[:50]!r}. {cure}")
            if key in known:
                raise InputError(f"The key {key} stands twice. Remove one.")
            known[key] = value
        return known


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    keys = [part for part in fault["loc"] if isinstance(part, str)]
    details = {"key": keys.pop() if fault["type"] == "missing" else "", "input": fault["input"], "msg": fault["msg"]}
    return ": ".join([*keys, _MESSAGES.get(fault["type"], "{msg}.").format(**details, **fault.get("ctx", {}))])
