"""scikit-learn's callbacks: a task for the fit, and within it one for each iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

Attributes = dict[str, Any]


class Tasks:
    """The solver shows each point before its step, so a point ends one task and begins the next."""

    def __init__(self, estimator: Any, X: Any, y: Any, metadata: tuple[Any, Any]) -> None:
        self.estimator, self.metadata = estimator, metadata
        self.arguments = {"estimator": estimator, "X": X, "y": y}
        self.root = estimator._init_callback_context(max_subtasks=max(estimator.max_iter, 1) + 1)
        self.root.call_on_fit_task_begin(**self.arguments, metadata=metadata[0])
        self.task, self.n_ended, self.has_stopped = None, 0, False

    def observer(self, describe: Callable[..., Attributes]) -> Callable[..., bool]:
        def observe(coef: np.ndarray, intercept: np.ndarray) -> bool:
            attributes = describe(coef, intercept)
            self.has_stopped = self.task is not None and self._end(self.task, attributes)
            self.n_ended += self.task is not None
            self.task = None if self.has_stopped else self._begin(attributes)
            return self.has_stopped

        return observe

    def finish(self) -> None:
        """As in scikit-learn, an empty task closes a fit that was not stopped."""
        if not self.has_stopped:
            self._end(self.task or self._begin({}), {})
            self._begin({}).call_on_fit_task_end(estimator=self.estimator)
        self._end(self.root, {})

    def _begin(self, attributes: Attributes) -> Any:
        return self.root.subcontext(task_name="iteration").call_on_fit_task_begin(
            **self.arguments, reconstruction_attributes=attributes, metadata=self.metadata[0]
        )

    def _end(self, task: Any, attributes: Attributes) -> bool:
        return task.call_on_fit_task_end(
            **self.arguments, reconstruction_attributes=attributes, metadata=self.metadata[1]
        )


@contextmanager
def reporting_tasks(
    estimator: Any, X: Any, y: Any, weights: Attributes, params: Attributes
) -> Iterator[Tasks]:
    from sklearn.callback._callback_support import callback_management_context

    metadata = weights, weights
    if get_config()["enable_metadata_routing"] and hasattr(estimator, "_add_callback_routing"):
        routed = process_routing(estimator, "fit", **weights, **params).callback
        metadata = routed.on_fit_task_begin, routed.on_fit_task_end
    with callback_management_context(estimator):
        yield (tasks := Tasks(estimator, X, y, metadata))
        tasks.finish()
