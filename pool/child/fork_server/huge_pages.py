"""Moving the fork server's heap onto huge pages, so that its children have fewer pages to unmap as they exit."""

import os

_HUGE_PAGE_BYTES = 2 * 1024 * 1024
_MADV_COLLAPSE = 25
_MIN_PRIVATE_BYTES = 16 * 1024 * 1024  # A smaller heap is not worth collapsing.
_MIN_RESIDENT_FRACTION = 0.75  # Collapsing a sparse buffer would make all of it resident.


def use_huge_pages() -> None:
    """Collapse this process's heaps into huge pages. Before Linux 6.1 this does nothing.

    A write in a child still copies only the small page that it touches.
    """
    with open("/proc/self/statm") as file:
        _, resident_pages, shared_pages, *_ = map(int, file.read().split())
    if (resident_pages - shared_pages) * os.sysconf("SC_PAGE_SIZE") < _MIN_PRIVATE_BYTES:
        return
    import ctypes

    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    for start, end in _list_dense_heaps():
        aligned_start = -(-start // _HUGE_PAGE_BYTES) * _HUGE_PAGE_BYTES
        for address in range(aligned_start, end - _HUGE_PAGE_BYTES + 1, _HUGE_PAGE_BYTES):
            madvise(address, _HUGE_PAGE_BYTES, _MADV_COLLAPSE)


def _list_dense_heaps() -> list[tuple[int, int]]:
    """Return the start and end address of each private anonymous mapping that is mostly resident."""
    heaps = []
    bounds = None
    with open("/proc/self/smaps", errors="replace") as file:
        for fields in map(str.split, file):
            if not fields[0].endswith(":"):
                is_heap = fields[1] == "rw-p" and fields[5:] in ([], ["[heap]"])
                bounds = [int(address, 16) for address in fields[0].split("-")] if is_heap else None
            elif bounds and fields[0] == "Rss:":
                start, end = bounds
                if int(fields[1]) * 1024 > _MIN_RESIDENT_FRACTION * (end - start):
                    heaps.append((start, end))
    return heaps
