"""A name locates its code."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
SENT_TO_THE_JUDGE = {"Verdict"}
"""A form's class name is part of the judge's request, so another name would make users' cached verdicts stale."""


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in [*ROOT.glob("volgrid/**/*.py"), *ROOT.glob("kernels/**/*.py")]:
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    twice = {name: paths for name, paths in places.items() if len(paths) > 1}
    assert twice.keys() == SENT_TO_THE_JUDGE, twice
