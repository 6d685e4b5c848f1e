"""A progress bar on standard error."""

import sys
import time
from typing import Any

QUIET_SECONDS = 2.0  # a run that ends sooner shows nothing unless it is asked to


class Display:
    def __init__(self, name: str, iterations: int, restarts: int, wanted: bool | None) -> None:
        """By default it appears in a terminal or a notebook, once the run has proved long."""
        self.name, self.iterations, self.restarts = name, iterations, restarts
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._from = 0.0 if wanted else time.monotonic() + QUIET_SECONDS if watched and wanted is None else None
        self._bar: Any = None

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, restart: int, iteration: int, fit: float) -> None:
        if self._from is None or time.monotonic() < self._from:
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), progress.MofNCompleteColumn(), "fit {task.fields[fit]:.6f}"
            self._bar = progress.Progress(
                "{task.description}", *columns, progress.TimeRemainingColumn(), console=Console(stderr=True),
                redirect_stdout=sys.stdout.isatty(), refresh_per_second=4,
            )  # fmt: skip
            self._bar.add_task(self.name, total=self.iterations, fit=fit)
            self._bar.start()
        name = self.name + f", start {restart + 1} of {self.restarts}" * (self.restarts > 1)
        self._bar.update(self._bar.task_ids[0], description=name, completed=iteration, fit=fit)
