"""Running work that releases the GIL, such as image decoding, on several cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from refinedet_gluon.runtime.cpu import get_thread_count


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], batch_size: int) -> Iterator[R]:
    """As `map`, but consumes `batch_size` items at a time and processes those concurrently."""
    worker_count = min(batch_size, get_thread_count()) if batch_size > 1 else 1
    if worker_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(worker_count) as executor:
        for batch in batched(items, batch_size):
            yield from executor.map(function, batch)
