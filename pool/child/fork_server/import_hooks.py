"""Adapting a library if and when the app imports it, so that other apps do not pay for it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_callbacks: dict[str, Callable[[Any], None]] = {}


def call_after_import(module_name: str, callback: Callable[[Any], None]) -> None:
    """Call `callback(module)` as soon as `module_name` has been imported."""
    if module := sys.modules.get(module_name):
        callback(module)
        return
    if _CallbackFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _CallbackFinder)
    _callbacks[module_name] = callback


class _CallbackFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _callbacks or (spec := PathFinder.find_spec(name, path)) is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and (callback := _callbacks.pop(name, None)):  # A zip file has one loader.
                callback(module)

        spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec
