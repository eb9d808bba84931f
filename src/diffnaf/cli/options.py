"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Option

Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: the best at hand.")]
Values = Annotated[
    Literal["intensity", "transmission", "line-integral"] | None,
    Option(help="What the images hold. Default: tell from the data."),
]
