"""What a model family's way of writing boxes consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from volgrid.answers.grammar import Order
from volgrid.answers.scales import Scale
from volgrid.answers.syntaxes import LOC_UNDERSCORE, Syntax
from volgrid.answers.writing import WrittenBox


@dataclass(frozen=True)
class Convention:
    """The fields of a `Dialect`.

    An answer's boxes in the family's own `syntaxes` count, of which it writes the first. If it has none, as when a
    server strips the markers, boxes in plain brackets or with named corners do. Another family's markers are
    never read, because their numbers would be misplaced. `label_side` is where a label stands outside JSON.
    """

    name: str
    order: Order | Literal["xyzxyz", "zyxzyx"]
    scale: Scale
    syntaxes: tuple[Syntax, ...]
    writer: Callable[[Sequence[WrittenBox]], str]
    label_side: Literal["before", "after"] | None = None

    @property
    def ndim(self) -> int:
        """Of its boxes: 2 or 3."""
        return len(self.order) // 2


def writes_special_tokens(convention: Convention) -> bool:
    """Whether its coordinates are special tokens, so that nothing of a box is left where those are stripped."""
    return LOC_UNDERSCORE in convention.syntaxes
