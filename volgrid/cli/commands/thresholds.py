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
    subjects: Annotated[str | None, Option(metavar="A,B|FILE", help="The validation patients.")] = None,
    where: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="The same, by their metadata.")] = None,
) -> None:
    """Pick a box set's thresholds on validation patients, and give them to every set of that name."""
    from volgrid.lesions.thresholds import pick_thresholds
    from volgrid.store.metadata import conditions

    patients, wanted = options.names(subjects), conditions(where)
    picked, failed = finishing(lambda: pick_thresholds(store, name, truth=truth, subjects=patients, where=wanted))
    say(f"{name}: a box counts from a confidence of {picked.confidence:g}, and slices are linked with {picked.link:g}.")
    say("`volgrid score` leaves those patients out, unless you select them.")
    if failed:
        raise failed
