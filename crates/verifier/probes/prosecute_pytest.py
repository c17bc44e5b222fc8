"""A pytest plugin that writes each test's outcome. Our sitecustomize.py has pytest load it."""

from __future__ import annotations

import os
from typing import Any

from sitecustomize import Log

# Pytest exits with one of these codes when it ran to its end: all tests passed, some failed, or there were none.
FINISHED = (0, 1, 5)


class Recorder:
    def __init__(self, log: Log, root: str) -> None:
        self.log = log
        self.root = root

    def record(self, report: Any, outcome: str) -> None:
        file = os.path.join(self.root, report.nodeid.partition("::")[0])
        self.log.add(name=report.nodeid, file=file, outcome=outcome)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.record(report, "failed")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.record(report, "failed")
        elif report.skipped:
            self.record(report, "skipped")
        elif report.passed and report.when == "call":
            self.record(report, "passed")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self.log.add(end=exitstatus in FINISHED)


def pytest_configure(config: Any) -> None:
    log = Log.claim()
    if log:
        # One failure, or one file that cannot be collected, must not hide the other tests.
        config.option.continue_on_collection_errors = True
        config.option.maxfail = 0
        root = getattr(config, "rootpath", None) or config.rootdir
        config.pluginmanager.register(Recorder(log, str(root)), "prosecute-recorder")
