"""Every task, by the name that a config's `task` gives it."""

import inspect
import pkgutil
from functools import cache
from importlib import import_module

from fairnorm_spark.config.cases import Case
from fairnorm_spark.pipeline import tasks
from fairnorm_spark.pipeline.tasks.base import Task
from fairnorm_spark.pipeline.tasks.verification import Verification


def task_of(case: Case) -> Task:
    """Return the `Task` that audits a case. A task with a vocabulary but no class is run as verification."""
    return _task_classes().get(case.protocol.task, Verification)()


@cache
def _task_classes() -> dict[str, type[Task]]:
    """Import the modules of `pipeline/tasks`, and map each task's name to its subclass of `Task`."""
    found: dict[str, type[Task]] = {}
    for module in pkgutil.walk_packages(tasks.__path__, f"{tasks.__name__}."):
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass):
            if kind.__module__ == module.name and issubclass(kind, Task) and not inspect.isabstract(kind):
                if other := found.get(kind.vocabulary.task):
                    raise TypeError(f"{kind.__name__} and {other.__name__} need a `vocabulary` each.")
                found[kind.vocabulary.task] = kind
    return found
