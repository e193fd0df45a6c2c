"""A pytest plug-in that says how many tests a run left out, and that lets none but the GPU's skip in CI."""

import os
import re

import pytest

_FILE_MARKS = re.compile(r"^pytestmark = (\[[^]]*]|.*)", re.MULTILINE)


class LeftOut:
    def __init__(self, config):
        self._config = config
        self._deselected = 0
        self._unread = {}  # the number of test functions in each file that is not imported

    def pytest_ignore_collect(self, collection_path):
        """A file whose own marker is left out with `-m "not …"` is not imported, so its libraries need not be there."""
        if not collection_path.match("test_*.py"):
            return None
        text = collection_path.read_text("utf-8")
        marks = _FILE_MARKS.search(text)
        unwanted = re.findall(r"\bnot (\w+)", self._config.option.markexpr)
        if marks and any(f"pytest.mark.{name}" in marks[1] for name in unwanted):
            self._unread[str(collection_path)] = len(re.findall(r"^\s*def test_", text, re.MULTILINE))
            return True
        return None

    def pytest_deselected(self, items):
        self._deselected += len(items)

    def pytest_sessionfinish(self):
        if hasattr(self._config, "workeroutput"):  # under xdist, only the workers collect
            self._config.workeroutput["left_out"] = (self._deselected, self._unread)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        """Every worker collects the same tests."""
        if counts := getattr(node, "workeroutput", {}).get("left_out"):
            self._deselected, self._unread = counts

    def pytest_terminal_summary(self, terminalreporter):
        functions = sum(self._unread.values())
        if self._deselected or functions:
            terminalreporter.write_line(
                f"Left out: {self._deselected + functions:,} tests or more ({self._deselected:,} deselected, and "
                f"{functions:,} test functions in {len(self._unread):,} files that were not imported). "
                "`make test` runs them all."
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if not item.get_closest_marker("gpu"):
            _refuse_skip(report)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        report = yield
        _refuse_skip(report)
        return report


def _refuse_skip(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Only the GPU's tests may skip in CI: {report.longrepr}"
