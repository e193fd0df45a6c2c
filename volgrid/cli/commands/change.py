from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from volgrid.cli.options import Force, Subjects, Where, subset

_ORDER = ("new", "grown", "shrunk", "resolved", "stable", "too_small", "not_covered")


def change(
    store: Annotated[str, Argument(help="A store's folder or S3 URL.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write, with a row for each lesion.")],
    before: Annotated[
        str | None, Argument(help="For one pair: the key of the earlier visit's mask, or its end with --subjects.")
    ] = None,
    after: Annotated[str | None, Argument(help="The key of the later visit's mask.")] = None,
    mask: Annotated[
        str | None, Option(metavar="NAME", help="For a whole cohort: the mask that each visit has.")
    ] = None,
    subjects: Subjects = None,
    where: Where = None,
    tolerance: Annotated[float, Option(metavar="SHARE", help="The least change of volume, as a share.")] = 0.2,
    error_mm: Annotated[float, Option(metavar="MM", help="How far the registration may be off.")] = 1.0,
    least_mm3: Annotated[float, Option(metavar="MM3", help="The least lesion, and the least change.")] = 14.0,
    force: Force = False,
) -> None:
    """List the new, grown, shrunk and resolved lesions between visits."""
    import polars as pl

    import volgrid
    from volgrid.cli.screen import say
    from volgrid.failures import Failures
    from volgrid.lesions.change_tables import change_table, cohort_change_tables
    from volgrid.outputs import replacing_file
    from volgrid.runs.display import write_csv

    opened = volgrid.open(store)
    chosen = subset(subjects, where)
    allowances = {"tolerance": tolerance, "error_mm": error_mm, "least_mm3": least_mm3}
    failures = Failures()
    if mask and not before:
        tables = cohort_change_tables(opened, mask, chosen, failures, **allowances)
        table = pl.concat(tables.values(), how="diagonal")
        say(f"Pairs of visits compared: {len(tables):,}.")
    elif before and after and not mask:
        if chosen:
            before = chosen.only_key(opened, before)
            after = chosen.only_key(opened, after)
        table = change_table(opened, opened[before], opened[after], **allowances)
    else:
        raise BadParameter("give --mask NAME for a whole cohort, or else the keys of two masks", param_hint="--mask")

    with replacing_file(out, "change", force=force) as draft:
        write_csv(table, draft)
    counts = Counter(table["status"])
    told = ", ".join(f"{counts[status]:,} {status.replace('_', ' ')}" for status in _ORDER if counts[status])
    say(f"Lesions: {told or 'none at either visit'}. The table is in {out}")
    failures.raise_all()
