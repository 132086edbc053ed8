"""The table from each kind of run to its `Runner`. A runner's module is imported only by an app that needs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pool.child.runners.base import Runner
from pool.child.runners.function import FunctionRunner
from pool.core.roles import Kind
from pool.core.specs import Program


def _create_function_runner(target: Any, is_long_running: bool = False) -> Runner:
    """An adapter's declaration, such as a graph, has a `Runner` as its `target` in place of a function."""
    return target if isinstance(target, Runner) else FunctionRunner(target, is_long_running)


def _create_module_runner(module_class: type) -> Runner:
    from pool.child.runners.module import ModuleRunner

    return ModuleRunner(module_class)


def _create_executable_runner(program_fields: list[Any]) -> Runner:
    from pool.child.runners.executable import ExecutableRunner

    return ExecutableRunner(Program(*program_fields))


# A factory takes the target of the run's declaration, or `Start.program` if the run's role is executable.
RUNNER_FACTORIES: dict[str, Callable[[Any], Runner]] = {
    Kind.STREAM: partial(_create_function_runner, is_long_running=True),
    Kind.TASK: _create_function_runner,
    Kind.CALL: _create_function_runner,
    Kind.MAINTENANCE: _create_function_runner,
    Kind.OPERATION: _create_function_runner,
    Kind.MODULE: _create_module_runner,
    Kind.COMMAND: _create_executable_runner,
    Kind.SERVER: _create_executable_runner,
}
