from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli.options import Force, Subjects, Where, subset

_ORDER = ("new", "grown", "shrunk", "resolved", "stable", "too_small")


def change(
    store: Annotated[str, Argument(help="A store's folder or S3 URL.")],
    before: Annotated[str, Argument(help="The key of the earlier visit's mask, or its end with --subjects.")],
    after: Annotated[str, Argument(help="The key of the later visit's mask.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write, with a row for each lesion.")],
    subjects: Subjects = None,
    where: Where = None,
    tolerance: Annotated[float, Option(metavar="SHARE", help="The least change of volume, as a share.")] = 0.2,
    error_mm: Annotated[float, Option(metavar="MM", help="How far the registration may be off.")] = 1.0,
    least_mm3: Annotated[float, Option(metavar="MM3", help="The least lesion, and the least change.")] = 14.0,
    force: Force = False,
) -> None:
    """List the new, grown, shrunk and resolved lesions between two visits."""
    import volgrid
    from volgrid.cli.screen import say
    from volgrid.metrics.masks.change_table import change_table
    from volgrid.outputs import replacing_file
    from volgrid.runs.display import write_csv

    opened = volgrid.open(store)
    chosen = subset(subjects, where)
    if chosen:
        before = chosen.only_key(opened, before)
        after = chosen.only_key(opened, after)
    table = change_table(opened[before], opened[after], tolerance=tolerance, error_mm=error_mm, least_mm3=least_mm3)
    with replacing_file(out, "change", force=force) as draft:
        write_csv(table, draft)
    counts = Counter(table["status"])
    told = ", ".join(f"{counts[status]:,} {status.replace('_', ' ')}" for status in _ORDER if counts[status])
    say(f"Lesions: {told or 'none at either visit'}. The table is in {out}")
