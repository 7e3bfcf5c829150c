"""A pytest plugin with which two processes time the same cases in turns, round by round.

A machine's speed drifts over seconds. Rounds that are milliseconds apart share the drift, and
their ratio is free of it.
"""

import os
import platform
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pytest

CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
LONG_SHARE = 0.2  # Of the rounds.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--rounds", type=int, default=25)
    parser.addoption("--partner", type=int, help="a socket whose other end the partner holds")
    parser.addoption("--second", action="store_true", help="let the partner go first")
    parser.addoption("--machine", default=platform.node())


@pytest.hookimpl(tryfirst=True)
def pytest_benchmark_generate_machine_info(config: pytest.Config) -> dict[str, str]:
    """In place of the default, which probes the processor for a second."""
    return {"node": config.option.machine, "python_version": platform.python_version()}


@pytest.fixture(scope="session")
def wait_for_turn(pytestconfig: pytest.Config) -> Iterator[Callable[[], None]]:
    if pytestconfig.option.partner is None:
        yield lambda: None
        return
    with socket.socket(fileno=pytestconfig.option.partner) as partner:
        has_turn = pytestconfig.option.second

        def wait() -> None:
            nonlocal has_turn
            with suppress(ConnectionError):  # The partner has finished.
                if has_turn:
                    partner.send(b".")
                has_turn = True
                partner.recv(1)

        yield wait


@pytest.fixture
def time_in_turns(
    benchmark: Any, wait_for_turn: Callable[[], None], pytestconfig: pytest.Config
) -> Iterator[Callable[..., None]]:
    rounds_left = 0

    def time(make: Callable[[], Callable[[], object]], on_all_cores: bool, is_long: bool) -> None:
        nonlocal rounds_left
        rounds_left = round(pytestconfig.option.rounds * (LONG_SHARE if is_long else 1))
        if CORES:  # Cores differ in how busy their neighbours keep them, so both sides take one.
            os.sched_setaffinity(0, CORES if on_all_cores else {max(CORES)})

        def prepare() -> None:
            nonlocal rounds_left
            rounds_left -= 1
            wait_for_turn()
            run()  # The partner has just emptied the caches.

        wait_for_turn()  # The partner may still be timing its last round.
        run = make()
        benchmark.pedantic(run, setup=prepare, rounds=rounds_left)

    yield time
    for _ in range(rounds_left):  # Stay in step after a case that this build cannot run.
        wait_for_turn()
