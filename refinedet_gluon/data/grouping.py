"""Grouping items by a key, without sorting them."""

from collections.abc import Callable, Iterable


def group_by[T, K](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Both the keys and each group's items are in the order of `items`."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
