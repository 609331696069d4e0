"""Flower's task list, arranged so that each task's result or error is on the screen beside its nodes."""

from typing import Any

from tornado.template import Loader, Template

# A task's arguments are where its nodes and their group are named, and its UUID links to its details.
COLUMNS = "name,uuid,args,state,result,received,runtime"

# Flower never wraps a cell, so one task with many nodes would push every result out of the window.
_PAGE = """{% extends "tasks.html" %}{% block extra_scripts %}<style>
.tasks-table td.overflow-auto { white-space: normal !important; overflow-wrap: break-word; }
.tasks-table .task-uuid-full { display: none; }
.tasks-table .task-uuid-short { display: inline; }
</style>{% end %}"""


class Templates(Loader):
    def load(self, name: str, parent_path: str | None = None) -> Template:
        if name == "tasks.html" and parent_path is None:
            return Template(_PAGE, name="wrapped_tasks.html", loader=self)
        return super().load(name, parent_path)


def with_error_as_result(task: Any) -> Any:
    """Flower passes a copy, and only for its pages: its API keeps the two apart."""
    task.result = task.result or task.exception
    return task
