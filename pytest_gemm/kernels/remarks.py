"""Collects what the emulator has to say about a call that is not a bug, for a report's notes."""

_remarks: dict[str, None] = {}


def remark(text: str) -> None:
    _remarks[text] = None


def take_remarks() -> tuple[str, ...]:
    """Return the remarks that have been made since this was last called."""
    taken = tuple(_remarks)
    _remarks.clear()
    return taken
