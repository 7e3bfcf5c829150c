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
from .pieces import Layout, Piece, sparse_part

SALT = 0x5A3C9E17  # Or simulated labels might come from the very numbers that pick the rows.


class Draw(NamedTuple):
    """The rows of one batch that are still in the sample."""

    piece: Piece
    tickets: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, piece: Piece, seed: int) -> Draw:
        n = piece.design.n_rows
        return cls(piece, np.random.default_rng([SALT, seed]).random(n), np.ones(n))

    def thinned(self, rates: np.ndarray) -> Draw:
        """`rates` is the chance for a unit of weight, in each of the piece's classes."""
        _, labels, shares, weights, _ = self.piece.target
        chances = rates[labels] if shares is None else (all_shares(shares) * rates).sum(axis=1)
        chances = np.minimum(self.chances, chances if weights is None else chances * weights)
        rows = np.flatnonzero(self.tickets < chances)
        return Draw(self.piece.take(rows), self.tickets[rows], chances[rows])


def join(draws: list[Draw], layout: Layout, centring: bool) -> Batch:
    """The sample as one batch, in a frame that suits it and so suits the source."""
    batches = [layout.batch(draw.piece) for draw in draws]
    labels, shares, weights, offset = (
        _stack([getattr(batch, name) for batch in batches])
        for name in ("labels", "shares", "weights", "offset")
    )
    weights = (1 if weights is None else weights) / _stack([draw.chances for draw in draws])
    design = _stack_designs([batch.design for batch in batches])
    is_moderate = design.frame(centring)
    return Batch(
        design, layout.class_weights, labels, shares, weights, offset, is_moderate, layout.threads
    )


def _stack(arrays: list[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)


def _stack_designs(designs: list[Design]) -> Design:
    panels, sparse = [], sparse_part(designs[0])
    parts = [part for part in map(sparse_part, designs) if part is not None]
    if designs[0].n_dense:
        panels.append(np.vstack([np.hstack(design.panels) for design in designs]))
    if sparse is not None and sparse.starts is None:
        sparse = sparse._replace(indices=np.vstack([part.indices for part in parts]))
    elif sparse is not None:
        from scipy.sparse import vstack

        sparse = Sparse.of(vstack([part.to_csr() for part in parts], "csr"))
    return Design(sum(design.n_rows for design in designs), tuple(panels), sparse)
