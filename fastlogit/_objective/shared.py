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
    members = [wish.member for wish in wishes]
    thetas = np.stack([wish.theta for wish in wishes], axis=1)
    steps = np.stack([wish.step for wish in wishes], axis=1) if measures else None  # type: ignore[misc]

    def read_shard(rows: tuple[int, int]) -> list[Any]:
        sums = np.zeros((1 + diagonal, *thetas.shape))
        second = sums[1] if diagonal else None
        return [(sums, *accumulate_shared(members, *rows, single, thetas, steps, sums[0], second))]

    shape = members[0].shape
    shards = shard_rows(shape.rows, 8 * shape.pass_time(single), 50 * shape.unknowns)
    sums, losses, movements = zip(*map_reduce(read_shard, shards, threads), strict=True)
    by_member = np.moveaxis(sum(sums[1:], sums[0]), 2, 0).copy()
    for member, own, loss, movement in zip(
        members, by_member, np.sum(losses, 0).tolist(), np.max(movements, 0).tolist(), strict=True
    ):
        member.replies.put(Evaluation(loss, movement, own[0], None, own[1] if diagonal else None))
