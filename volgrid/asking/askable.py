"""The half of a suite that shows its items to a model. `scoring.suite.Suite` adds the half that scores the answers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from volgrid.asking.evidence_files import export_turns
from volgrid.asking.turns import Inquiry, Turn
from volgrid.errors import InputError


class Askable:
    name: str
    prompts: Mapping[str, str] = {}
    """Its texts for the model and the judge by name, with `$placeholders`. Users may replace them."""
    ablations: Sequence[str] = ()
    """The names of the ways in which it can change what is shown, such as "no-images"."""

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        """The items as values of a type with an `item_id` and no field that a model must not see."""
        raise InputError(f"{inquiry.items} is not the item file of a suite that can be asked. Name one with --suite.")

    def show(self, item: Any, inquiry: Inquiry) -> Iterable[Turn]:
        """What the model is sent for one of `questions`: a turn, or one for each step."""
        raise NotImplementedError

    def export(self, item: Any, inquiry: Inquiry, out: Path) -> Counter[str]:
        """Write an item's evidence under `out`, and count what was written."""
        return export_turns(item.item_id, self.show(item, inquiry), out, force=inquiry.force)
