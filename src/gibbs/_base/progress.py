"""One line on standard error that shows how a long job is going."""

from __future__ import annotations

import sys
import time


class Progress:
    """Call it with the latest news, inside a ``with`` block. It does nothing unless ``shown``."""

    def __init__(self, title: str, shown: bool) -> None:
        self._title, self._shown = title, shown
        self._start = time.monotonic()
        self._next = 0.0
        self._width = 0
        self._news = ""

    def __call__(self, news: str) -> None:
        self._news = news
        if self._shown and time.monotonic() >= self._next:
            self._write("")

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        if self._shown:
            self._write("\n")

    def _write(self, end: str) -> None:
        now = time.monotonic()
        line = f"{self._title}: {self._news or 'done'} [{now - self._start:.1f} s]"
        print("\r" + line.ljust(self._width), end=end, file=sys.stderr, flush=True)
        self._width, self._next = len(line), now + 0.2
