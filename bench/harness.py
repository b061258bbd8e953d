"""Times gibbs against its peers, in turns within one run, after checking that they agree."""

import gc
import importlib
import math
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

# Thread pools spin for a while after their work, and would take a core from the next contender.
SETTLE_SECONDS = 0.02
# The machine's speed changes by the second, so those that decide a ratio take many short turns.
TURNS, CLOSE_TURNS = 2, 12
TURN_SECONDS = 0.025
# A slow call gets no more turns than fit in this time.
SLOW_SECONDS = 1.0
# Nothing can be much faster than moving its memory, so a row this close to that has met its target.
BARE_PASS, NEAR_BARE_PASS = "bare pass", 1.2

Call = Callable[[], Any]


def optional(name: str) -> Any:
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


@dataclass
class Row:
    """One line of the table. ``target`` and ``at_most`` are the ratios that it should meet."""

    work: str
    section: str
    seconds: float | None = None
    peers: dict[str, float | None] = field(default_factory=dict)
    target: float | None = None
    limit_name: str | None = None
    limit_seconds: float | None = None
    at_most: float | None = None
    measured: str | None = None
    within: bool | None = None

    @property
    def fastest_peer(self) -> tuple[str, float] | None:
        timed = {name: seconds for name, seconds in self.peers.items() if seconds is not None}
        return min(timed.items(), key=lambda item: item[1]) if timed else None

    @property
    def speedup(self) -> float | None:
        return self.fastest_peer[1] / self.seconds if self.fastest_peer and self.seconds else None

    @property
    def over_limit(self) -> float | None:
        return self.seconds / self.limit_seconds if self.seconds and self.limit_seconds else None

    @property
    def met(self) -> bool | None:
        """Whether every target that could be measured holds; None if there is none."""
        checks = [] if self.within is None else [self.within]
        if self.target and self.speedup:
            is_at_limit = self.limit_name == BARE_PASS and (self.over_limit or math.inf) <= NEAR_BARE_PASS
            checks.append(self.speedup >= self.target or is_at_limit)
        if self.at_most and self.over_limit:
            checks.append(self.over_limit <= self.at_most)
        return all(checks) if checks else None


def assert_same(ours: Any, theirs: Any, rtol: float, atol: float, peer: str) -> None:
    if isinstance(ours, tuple | list):
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b, rtol, atol, peer)
    else:
        theirs = theirs.detach() if hasattr(theirs, "detach") else theirs
        np.testing.assert_allclose(np.asarray(theirs), np.asarray(ours), rtol=rtol, atol=atol, err_msg=peer)


def timed_once(call: Call) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def one_turn(call: Call) -> float:
    """The median time of a call, over a burst of them."""
    time.sleep(SETTLE_SECONDS)
    first = timed_once(call)[1]
    if first > TURN_SECONDS:
        return first
    # Short calls are timed in batches, so that the clock's own cost does not count.
    batch = range(math.ceil(1e-4 / timed_once(call)[1]))
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in batch:
            call()
        times.append((time.perf_counter() - start) / len(batch))
    return float(np.median(times))


def best_times(calls: dict[str, Call]) -> dict[str, float]:
    """Each call's best turn. The calls alternate, so that a noisy spell falls on all alike."""
    best = dict.fromkeys(calls, math.inf)
    peers = calls.keys() - {"gibbs", "limit"}
    for turn in range(CLOSE_TURNS):
        for name, call in calls.items():
            far_behind = name in peers and best[name] > 2 * min(best[peer] for peer in peers)
            if not turn or (turn * best[name] < SLOW_SECONDS and (turn < TURNS or not far_behind)):
                best[name] = min(best[name], one_turn(call))
    return best


def peak_bytes(call: Call) -> int:
    """The most memory that Python, NumPy and the driver held during a call, beyond what they held before."""
    gc.collect()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Race:
    """The ``race`` fixture: each call of it, or of `note`, adds a row to the table."""

    def __init__(self, rows: list[Row], section: str, benchmark: Any) -> None:
        self.rows, self.section, self.benchmark = rows, section, benchmark

    def __call__(
        self,
        work: str,
        ours: Call,
        peers: dict[str, Call | None] | None = None,
        *,
        target: float | None = None,
        limit: tuple[str, Call] | None = None,
        at_most: float | None = None,
        rtol: float = 1e-9,
        atol: float = 1e-12,
        check: Callable[[str, Any, Any], None] | None = None,
    ) -> Row:
        """Time ``ours`` against the peers, of which a missing one is None, and against a limit.

        It should be ``target`` times as fast as the fastest peer, and within ``at_most`` times the limit.
        ``check(peer, our_result, their_result)`` replaces the comparison of results by ``rtol`` and ``atol``.
        """
        peers = peers or {}
        present = {name: call for name, call in peers.items() if call is not None}
        expected = ours()
        for name, call in present.items():
            if check:
                check(name, expected, call())
            else:
                assert_same(expected, call(), rtol, atol, name)
        del expected
        if limit:
            limit[1]()  # A first call may compile.
        times = best_times({"gibbs": ours, **present, **({"limit": limit[1]} if limit else {})})
        row = Row(work, self.section, times["gibbs"], {name: times.get(name) for name in peers}, target)
        row.limit_name, row.limit_seconds, row.at_most = limit and limit[0], times.get("limit"), at_most
        self.rows.append(row)
        if self.benchmark is not None:
            # pytest-benchmark keeps one timing per test, for --benchmark-save and --benchmark-compare.
            self.benchmark.extra_info.update(asdict(row))
            self.benchmark.pedantic(ours, rounds=max(1, min(20, int(TURN_SECONDS / row.seconds))))
            self.benchmark = None
        return row

    def note(self, work: str, measured: str, *, within: bool | None = None) -> None:
        """Add a figure that is not a ratio of times, and whether it is within its target."""
        self.rows.append(Row(work, self.section, measured=measured, within=within))
