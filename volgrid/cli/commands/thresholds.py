from typing import Annotated

from typer import Argument, Option

from volgrid.cli import options
from volgrid.cli.screen import say
from volgrid.failures import finishing


def thresholds(
    store: Annotated[str, Argument(metavar="STORE")],
    name: Annotated[str, Argument(metavar="NAME", help="A box set with confidences.")],
    truth: Annotated[
        str | None, Option(metavar="NAME", help="A mask or a box set to compare with. By default the findings.")
    ] = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
) -> None:
    """Pick a box set's thresholds on the selected validation patients, and give them to every set of that name."""
    from volgrid.lesions.thresholds import pick_thresholds

    validation = options.subset(subjects, where)
    picked, failed = finishing(
        lambda: pick_thresholds(store, name, truth=truth, subjects=validation.subjects, where=validation.where)
    )
    say(f"{name}: a box counts from a confidence of {picked.confidence:g}, and slices are linked with {picked.link:g}.")
    say("`volgrid score` leaves those patients out, unless you select them.")
    if failed:
        raise failed
