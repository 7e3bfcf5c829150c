"""Many fits to one X, served by the same reads of it.

Each fit runs its ordinary solver in a thread of its own, which does nothing but hold its place.
Once all are waiting for a pass, the caller's thread makes one for them together.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from .._kernels.loss import accumulate_shared
from .._kernels.threads import map_reduce, shard_rows
from .batch import Batch
from .evaluation import Evaluation, Request, Result


class _Wish(NamedTuple):
    member: Member
    theta: np.ndarray
    step: np.ndarray | None
    request: Request
    single: bool


class Member(Batch):
    """One response to the shared X."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(**batch.arguments())
        self.threads = 1
        # Together the passes are bound by arithmetic, so float32 pays even on float64 data.
        self.is_single = self.is_moderate and self.design.sparse is None
        self.shape = self.shape._replace(row_bytes=0)
        self.clusters = batch.clusters
        self.replies: SimpleQueue[Evaluation | None] = SimpleQueue()
        self.wishes: SimpleQueue[_Wish | BaseException | None]

    def reduce(self, function: Callable[..., Result], *args: Any, combine: Any = None) -> Any:
        if function is not Batch.evaluate or args[2].sketch or args[2].product:
            return function(self, *args)
        self.wishes.put(_Wish(self, *args))
        if (reply := self.replies.get()) is None:
            raise KeyboardInterrupt
        return reply


def run_together(
    members: Sequence[Member], fit: Callable[[int], object], threads: int | None
) -> None:
    """Calls fit(i) for each member, and lets them share their passes."""
    wishes: SimpleQueue[_Wish | BaseException | None] = SimpleQueue()

    def run(index: int) -> None:
        try:
            fit(index)
            wishes.put(None)
        except BaseException as error:
            wishes.put(error)

    try:
        for index, member in enumerate(members):
            member.wishes = wishes
            threading.Thread(target=run, args=(index,), daemon=True).start()
        running, place = len(members), {id(member): i for i, member in enumerate(members)}
        while running:
            kinds: dict[tuple[bool, bool, bool], list[_Wish]] = {}
            for _ in range(running):
                if isinstance(wish := wishes.get(), BaseException):
                    raise wish
                if wish is not None:
                    measures = wish.request.movement and wish.step is not None
                    kinds.setdefault((wish.single, wish.request.diagonal, measures), []).append(
                        wish
                    )
            running = sum(map(len, kinds.values()))
            for kind, alike in kinds.items():
                _serve(sorted(alike, key=lambda wish: place[id(wish.member)]), *kind, threads)
    finally:
        for member in members:
            member.replies.put(None)


def _serve(
    wishes: list[_Wish], single: bool, diagonal: bool, measures: bool, threads: int | None
) -> None:
    members, thetas, steps, *_ = zip(*wishes, strict=True)
    sums = read_together(members, thetas, steps if measures else None, diagonal, single, threads)
    for member, own in zip(members, sums, strict=True):
        member.replies.put(own)


def read_together(
    batches: Sequence[Batch],
    thetas: Sequence[np.ndarray],
    steps: Sequence[np.ndarray] | None,
    diagonal: bool,
    single: bool,
    threads: int | None,
) -> list[Evaluation]:
    """For batches that have the same design, in one read of it."""
    theta, step = (None if each is None else np.stack(each, axis=1) for each in (thetas, steps))
    assert theta is not None

    def read_shard(rows: tuple[int, int]) -> list[Any]:
        sums = np.zeros((1 + diagonal, *theta.shape))
        second = sums[1] if diagonal else None
        return [
            sums,
            *accumulate_shared(list(batches), *rows, single, theta, step, sums[0], second),
        ]

    def add(total: list[Any], part: list[Any]) -> list[Any]:
        total[0] += part[0]
        return [total[0], np.add(total[1], part[1]), np.maximum(total[2], part[2])]

    shape = batches[0].shape  # The shards must not depend on how many fits are still running.
    shards = shard_rows(shape.rows, 4 * shape.pass_time(single), 20 * shape.unknowns)
    sums, losses, movements = map_reduce(read_shard, shards, threads, add)
    return [
        Evaluation(float(loss), float(movement), own[0], None, own[1] if diagonal else None)
        for own, loss, movement in zip(
            np.moveaxis(sums, 2, 0).copy(), losses, movements, strict=True
        )
    ]
