"""A sample that is drawn before the number of rows, or the classes, are known.

Each row holds a random ticket, and stays while that is below its chance. Chances only fall as
more rows arrive, so at any time the rows that remain, weighted by 1 / chance, stand for all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.design import Design, Sparse
from .._data.targets import all_shares
from .._objective.batch import Batch
from .pieces import Layout, Piece

SALT = 0x5A3C9E17  # Or simulated labels might come from the very numbers that pick the rows.


class Draw(NamedTuple):
    """The rows of one batch that are still in the sample."""

    piece: Piece
    tickets: np.ndarray
    chances: np.ndarray
    is_copy: bool = False

    @classmethod
    def of(cls, piece: Piece, seed: int) -> Draw:
        n = piece.design.n_rows
        return cls(piece, np.random.default_rng([SALT, seed]).random(n), np.ones(n))

    def thinned(self, rates: np.ndarray | None) -> Draw:
        """`rates` is the chance for a unit of weight, by the piece's classes. None keeps all."""
        (_, labels, shares, weights, *_), chances = self.piece.target, self.chances
        if rates is not None:
            own = rates[labels] if shares is None else (all_shares(shares) * rates).sum(axis=1)
            chances = np.minimum(chances, own if weights is None else own * weights)
        rows = np.flatnonzero(self.tickets < chances)
        return Draw(self.piece.take(rows), self.tickets[rows], chances[rows], True)


def join(draws: list[Draw], layout: Layout, centring: bool) -> tuple[Batch, np.ndarray, Layout]:
    """(the sample as one batch, its rows' chances, the layout with a transform that suits them)"""
    batches = [layout.batch(draw.piece) for draw in draws]
    labels, shares, weights, offset = (
        _stack([getattr(batch, name) for batch in batches])
        for name in ("labels", "shares", "weights", "offset")
    )
    chances, design = (
        _stack([draw.chances for draw in draws]),
        _stack_designs([batch.design for batch in batches]),
    )
    weights = (1 if weights is None else weights) / chances
    transform, is_moderate = design.choose_transform(centring, weights)
    sample = Batch(
        design.transformed(transform),
        layout.class_weights,
        labels,
        shares=shares,
        weights=weights,
        offset=offset,
        is_moderate=is_moderate,
        threads=layout.threads,
        family=layout.family,
    )
    return sample, chances, layout._replace(transform=transform)


def _stack(arrays: list[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)


def _stack_designs(designs: list[Design]) -> Design:
    panels, sparse = [], designs[0].sparse
    parts = [design.sparse for design in designs]
    if designs[0].n_dense:
        panels.append(np.vstack([np.hstack(design.panels) for design in designs]))
    if sparse is not None and all(part.starts is None for part in parts):
        sparse = sparse._replace(indices=np.vstack([part.indices for part in parts]))
    elif sparse is not None:
        from scipy.sparse import vstack

        sparse = Sparse.of(vstack([part.to_csr() for part in parts], "csr"))
    return Design(sum(design.n_rows for design in designs), tuple(panels), sparse)
