"""Select the range of visible items in a list, so that it contains the current item."""


def get_page_range(current_index: int, visible_count: int, item_count: int) -> range:
    """Return the page that contains `current_index`. It scrolls only by whole pages."""
    return _clamp_range(
        current_index // max(visible_count, 1) * visible_count, visible_count, item_count
    )


def get_centered_range(current_index: int, visible_count: int, item_count: int) -> range:
    """Return `visible_count` indices centered on `current_index`, clamped to the list."""
    return _clamp_range(current_index - visible_count // 2, visible_count, item_count)


def _clamp_range(start: int, visible_count: int, item_count: int) -> range:
    start = max(min(start, item_count - visible_count), 0)
    return range(start, min(start + visible_count, item_count))
