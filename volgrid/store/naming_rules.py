"""One name for one sequence: which scans a set of rules gives which name, and where that is ambiguous."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from volgrid.errors import InputError
from volgrid.store.keys import is_key, sequence_of, session_of, subject_of

Rules = Mapping[str, str | Sequence[str]]

_RULE = re.compile(r"(?P<mask>mask:)?(?:(?P<modality>[a-z]+):)?(?P<patterns>[^:]*)")
_LAYER = re.compile(r"(.+)(_layer\d+)")
_CODES = {"PET": "PT", "MRI": "MR"}


class Nameable(NamedTuple):
    """What a rule sees of a scan. A mask counts as having the `modality` of the scan `mask_of`."""

    kind: str
    modality: str | None
    mask_of: str | None = None


@dataclass(slots=True)
class Naming:
    """`renamed` has each new key by the old one. `named` had their names already, and no rule fits the `unmatched`.

    Each of `ambiguous` says which scans were left as they are, and why.
    """

    renamed: dict[str, str] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    ambiguous: list[str] = field(default_factory=list)


class _Rule(NamedTuple):
    name: str
    kind: str
    modality: str | None
    wanted: str
    unwanted: list[str]

    def fits(self, sequence: str, scan: Nameable) -> bool:
        if scan.kind != self.kind or self.modality not in (None, scan.modality):
            return False
        return fnmatchcase(sequence, self.wanted) and not any(fnmatchcase(sequence, one) for one in self.unwanted)


def plan(scans: Mapping[str, Nameable], rules: Rules, chosen: Container[str] | None = None) -> Naming:
    """Only the `chosen` scans get a name, and by default all. The others keep their keys, which are then not free.

    The further layers of a file of labels go with its first.
    """
    parsed = parsed_rules(rules)
    naming = Naming()
    rivals = defaultdict[str, list[str]](list)
    layers = defaultdict[str, list[str]](list)
    for key, scan in sorted(scans.items()):
        layer = _LAYER.fullmatch(key) if scan.kind == "mask" else None
        if layer and layer[1] in scans:
            layers[layer[1]].append(layer[2])
            continue
        if chosen is not None and key not in chosen:
            continue
        names = sorted({rule.name for rule in parsed if rule.fits(sequence_of(key).lower(), scan)})
        if any(_key_for(key, name) == key for name in rules):
            naming.named.append(key)
        elif len(names) > 1:
            naming.ambiguous.append(f"{key} fits {' and '.join(names)}. Narrow a pattern, as with '*t1*!*gd*'.")
        elif names:
            rivals[_key_for(key, names[0])].append(key)
        else:
            naming.unmatched.append(key)
    for new_key, keys in rivals.items():
        moves = {keys[0] + suffix: new_key + suffix for suffix in ("", *layers[keys[0]])}
        if len(keys) > 1:
            naming.ambiguous.append(
                f"{' and '.join(keys)} would each be {new_key}. Narrow the pattern, or choose one with `mv`."
            )
        elif taken := [one for one in moves.values() if one in scans]:
            naming.ambiguous.append(f"{keys[0]} would be {taken[0]}, which exists. Remove or rename one of them.")
        else:
            naming.renamed |= moves
    return naming


def parsed_rules(rules: Rules) -> list[_Rule]:
    parsed = []
    for name, given in rules.items():
        texts = [given] if isinstance(given, str) else given
        parsed += [_parsed(name, text) for text in texts]
    return parsed


def _key_for(key: str, name: str) -> str:
    return f"{subject_of(key) if '/' in name else session_of(key)}/{name}"


def _parsed(name: str, text: str) -> _Rule:
    if not (is_key(name, 1) or is_key(name, 2)):
        raise InputError(
            f"{name!r} cannot name a sequence. Use letters, digits, '.', '_' and '-', or SESSION/SEQUENCE."
        )
    rule = _RULE.fullmatch(str(text).strip().lower())
    if rule is None:
        raise InputError(f"{name}={text} is not a rule. Write [mask:][MODALITY:]PATTERN, as in MR:*t1* or mask:PT:*.")
    wanted, *unwanted = re.split(r"(?<!\[)!", re.sub(r"[^\w.*?!\[\]-]+", "_", rule["patterns"]))
    modality = rule["modality"] and rule["modality"].upper()
    return _Rule(name, "mask" if rule["mask"] else "image", _CODES.get(modality, modality), wanted or "*", unwanted)
