"""The flag of every command that writes files."""

from typing import Annotated

from typer import Option

Force = Annotated[bool, Option("--force", help="Replace files that this command did not write, or that have changed.")]
