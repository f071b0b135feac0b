"""Nested tuples of arrays, and dataclasses that compilers may take apart."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

_classes: dict[type, dict[str, bool]] = {}
"""The fields of each `pytree` class, and whether they are static."""
_registrars: list[Callable[[type], object]] = []


def static(**options: Any) -> Any:
    """Mark a dataclass field as a hashable constant, not an array."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that can pass through compiled functions."""
    made: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    _classes[cls] = {field.name: "static" in field.metadata for field in dataclasses.fields(made)}
    for register in _registrars:
        register(cls)
    return cls


def register_pytrees(register: Callable[[type], object]) -> None:
    """Call `register` on every `pytree` class, present and future."""
    _registrars.append(register)
    for cls in _classes:
        register(cls)


def map_leaves(function: Callable[..., Any], tree: T, *others: T) -> T:
    """Apply `function` to the matching arrays of nested tuples and `pytree` classes. None stays None."""
    if tree is None:
        return tree
    if (fields := _classes.get(type(tree))) is not None:
        parts = []
        for name, fixed in fields.items():
            values = [getattr(each, name) for each in (tree, *others)]
            parts.append(values[0] if fixed else map_leaves(function, *values))
        return type(tree)(*parts)
    if not isinstance(tree, tuple):
        return function(tree, *others)
    build: Any = getattr(tree, "_make", tuple)
    return build([map_leaves(function, *parts) for parts in zip(tree, *others, strict=True)])


def add(left: T, right: T) -> T:
    return map_leaves(lambda a, b: a + b, left, right)


def merge_pairwise(merge: Callable[[T, T], T], parts: Iterable[T]) -> Any:
    """Merge in a balanced tree, so that rounding and memory grow only with the log of the count.

    No parts give None.
    """
    pending: list[T] = []
    for count, part in enumerate(parts, start=1):
        pending.append(part)
        for _ in range((count & -count).bit_length() - 1):
            pending[-2:] = [merge(*pending[-2:])]
    while len(pending) > 1:
        pending[-2:] = [merge(*pending[-2:])]
    return pending[0] if pending else None


def flatten(tree: Any, leaf_type: type) -> tuple[list[Any], Hashable]:
    """The leaves of tuples, lists and `pytree` classes, and the rest of them, which `unflatten` takes."""
    leaves = []

    def visit(node: Any) -> Any:
        if isinstance(node, leaf_type):
            leaves.append(node)
            return None
        kind = type(node)
        if isinstance(node, tuple | list):
            return kind, tuple(map(visit, node))
        if kind in _classes:
            return kind, tuple([visit(getattr(node, name)) for name in _classes[kind]])
        return None, node

    return leaves, visit(tree)


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, content = structure
    if kind is None:
        return content
    parts = [unflatten(part, leaves) for part in content]
    return kind(parts) if kind in (tuple, list) else kind(*parts)
