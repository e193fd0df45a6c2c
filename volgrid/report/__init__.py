"""Every page: the report of runs, the review, the viewer, a cohort's description, and notebook previews."""

import lazy_loader

# Loaded on first use, so that the viewer and `describe` do not import what a report needs.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"runs.report_file": ["write_report"]})
