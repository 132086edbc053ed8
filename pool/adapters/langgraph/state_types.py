"""Checks whether stored values fit the annotations of a graph's state.

LangGraph does not enforce a `TypedDict`, so a working graph may break its own annotations. Each checkpoint therefore
records a fingerprint of each key's type, and a value is validated only once that fingerprint has changed.
"""

import dataclasses
import zlib
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from pool.adapters.langgraph.driver import Graph

TYPE_FINGERPRINTS = "drainpool_types"  # a key of a checkpoint's metadata
_LIBRARY_PREFIXES = ("langchain", "langgraph")


def compute_fingerprints(graph: Graph) -> dict[str, int]:
    """Return a checksum of the type of each state key of `graph`."""
    annotations = _get_annotations(graph)
    return {key: zlib.crc32(_describe_type(annotation, set()).encode()) for key, annotation in annotations.items()}


def list_keys_to_validate(graph: Graph, stored_fingerprints: Mapping[str, int] | None) -> list[str]:
    """Return the state keys of `graph` whose type differs from `stored_fingerprints`, or all keys if that is None."""
    if stored_fingerprints is None:
        return list(_get_annotations(graph))
    return [key for key, value in compute_fingerprints(graph).items() if stored_fingerprints.get(key, value) != value]


def find_type_mismatch(graph: Graph, values: dict[str, Any], keys: list[str], *, has_changed: bool) -> str | None:
    """Describe the first of `keys` whose entry in `values` does not fit its annotation.

    Unless the annotation `has_changed` for certain, only Pydantic models are checked, since only they fitted before.
    """
    keys = [key for key in keys if key in values]
    if model := _get_state_model(graph):
        try:
            model(**values)
        except ValidationError as error:
            for detail in error.errors():
                if detail["loc"] and detail["loc"][0] in keys:
                    return _describe_mismatch(detail["loc"], detail["msg"])
    for key in keys:
        if has_changed and not model and (message := _validate_strictly(_get_annotations(graph)[key], values[key])):
            return _describe_mismatch((key,), message)
        if field := _find_missing_field(values[key]):
            return _describe_mismatch((key, field), "Field required")
    return None


def describe_load_error(error: Exception) -> str:
    """Describe `error`, which LangGraph raised while building a state from stored values."""
    if isinstance(error, ValidationError) and (detail := error.errors()[0])["loc"]:
        return _describe_mismatch(detail["loc"], detail["msg"])
    return f"the stored state does not fit the state schema: {' '.join(str(error).split())}"


def _describe_mismatch(location: tuple[str | int, ...], message: str) -> str:
    return f"state key {'.'.join(map(str, location))!r} does not fit its type: {message}"


def _get_annotations(graph: Graph) -> dict[str, Any]:
    channels = graph.builder.channels if isinstance(graph, CompiledStateGraph) else {}
    return {key: getattr(channel, "typ", Any) for key, channel in channels.items()}


def _get_state_model(graph: Graph) -> type[BaseModel] | None:
    schema = graph.builder.state_schema if isinstance(graph, CompiledStateGraph) else None
    return schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None


def _describe_type(annotation: Any, visited: set[type]) -> str:
    """Return text that is the same in every process, and covers the fields of the application's own classes."""
    if (origin := get_origin(annotation)) is Annotated:
        return _describe_type(get_args(annotation)[0], visited)
    if origin is not None:
        return f"{origin}[{', '.join(_describe_type(argument, visited) for argument in get_args(annotation))}]"
    if not isinstance(annotation, type):
        return repr(annotation) if isinstance(annotation, str | int | Enum) else type(annotation).__name__
    name = f"{annotation.__module__}.{annotation.__qualname__}"
    if annotation in visited or name.startswith(_LIBRARY_PREFIXES):
        return name
    visited.add(annotation)
    fields = _get_field_types(annotation)
    return f"{name}({', '.join(f'{key}: {_describe_type(fields[key], visited)}' for key in sorted(fields))})"


def _get_field_types(cls: type) -> dict[str, Any]:
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if issubclass(cls, Enum):
        return {member.name: member.value for member in cls}
    try:
        return get_type_hints(cls) if dataclasses.is_dataclass(cls) or issubclass(cls, dict) else {}
    except (NameError, TypeError):  # a forward reference that cannot be resolved
        return {}


def _validate_strictly(annotation: Any, value: object) -> str | None:
    """Return why `value` does not fit `annotation`. A node receives it unconverted, so validation is strict."""
    while get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    try:
        # In a list, since Pydantic refuses `config` for a model or a dataclass.
        adapter: TypeAdapter[Any] = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))
        (validated,) = adapter.validate_python([value], strict=True)
    except ValidationError as error:
        return error.errors()[0]["msg"]
    except PydanticUserError:  # Pydantic cannot validate this annotation
        return None
    is_converted = isinstance(validated, BaseModel) and not isinstance(value, BaseModel)
    return f"Input should be an instance of {type(validated).__name__}" if is_converted else None


def _find_missing_field(value: object) -> str | None:
    """Return a required field that a model in `value` lacks.

    LangGraph loads a model that fails validation with `model_construct`, which leaves out new required fields.
    """
    if isinstance(value, BaseModel):
        if missing := [name for name in type(value).model_fields if name not in vars(value)]:
            return missing[0]
        value = vars(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return next(filter(None, map(_find_missing_field, items)), None)
