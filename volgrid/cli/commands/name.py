from typing import Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_table, warn
from volgrid.failures import Failures


def name(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    rules: Annotated[
        list[str], typer.Argument(metavar="NAME=RULE...", help="As in 'T1=MR:*t1*', 'PET=PT:*' or 'tumour=mask:PT:*'.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what matches; change nothing.")] = False,
    subjects: options.Subjects = None,
    where: options.Where = None,
) -> None:
    """Give one name to a sequence whose description differs between patients."""
    from collections import Counter

    import volgrid
    from volgrid.store.keys import sequence_of
    from volgrid.store.naming import name_scans, rules_from

    opened = volgrid.open(store)
    keys = options.subset(subjects, where).require_keys(opened)
    failures = Failures()
    for key in keys:
        with failures.case(key):
            opened[key]  # a damaged scan has no modality for a rule to fit, so it would be passed over unseen
    naming = name_scans(opened, keys, rules_from(rules), dry_run=dry_run)
    counts = Counter((sequence_of(new), sequence_of(old)) for old, new in naming.renamed.items())
    left = Counter(("(no rule)", sequence_of(key)) for key in naming.unmatched)
    show_table(
        ("name", "from", "scans"), [(*pair, count) for pair, count in (*sorted(counts.items()), *sorted(left.items()))]
    )
    for message in naming.ambiguous:
        warn(f"ambiguous: {message}")
    done = "would be renamed; nothing was changed" if dry_run else "renamed"
    say(f"{len(naming.named):,} had their names, {len(naming.ambiguous):,} ambiguous, {len(naming.renamed):,} {done}.")
    failures.raise_all()
    if naming.ambiguous and not dry_run:
        raise typer.Exit(1)
