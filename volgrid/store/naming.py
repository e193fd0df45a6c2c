"""Gives one name to one sequence in a part of a store. `Store.name_sequences` does it for the whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from volgrid.errors import InputError
from volgrid.store.edits import sequences
from volgrid.store.keys import subject_of
from volgrid.store.mapping import Store
from volgrid.store.naming_rules import Nameable as Nameable
from volgrid.store.naming_rules import Naming, parsed_rules
from volgrid.store.naming_rules import Rules as Rules


def rules_from(texts: Iterable[str]) -> dict[str, list[str]]:
    """From NAME=RULE. A name that is repeated has each of its rules."""
    rules = defaultdict[str, list[str]](list)
    for text in texts:
        name, equals, rule = text.partition("=")
        if not equals:
            raise InputError(f"{text!r} is not a rule. Write NAME=MODALITY:PATTERN, as in 'T1=MR:*t1*'.")
        rules[name.strip()].append(rule)
    return dict(rules)


def check_rules(rules: Rules) -> None:
    parsed_rules(rules)


def name_scans(store: Store, keys: Collection[str], rules: Rules, *, dry_run: bool) -> Naming:
    """The other scans of their sessions keep their names."""
    naming = sequences.name_sequences(store._storage, map(subject_of, keys), rules, dry_run=dry_run, chosen=set(keys))
    store._forget_keys()
    return naming


def name_subjects(
    store: Store, subjects: Iterable[str], rules: Rules, *, dry_run: bool, coming: Mapping[str, Nameable] | None = None
) -> Naming:
    """A dry run may count on scans that are still `coming`."""
    naming = sequences.name_sequences(store._storage, subjects, rules, dry_run=dry_run, coming=coming)
    store._forget_keys()
    return naming
