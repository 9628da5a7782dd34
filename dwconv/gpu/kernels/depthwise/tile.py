"""A kernel and its sizes: what the rules choose, and what the tuner finds and stores."""

from typing import NamedTuple

FAMILIES = ("sliding", "planar", "staged", "general")


class Tile(NamedTuple):
    """Its fields are those of the tuning file."""

    family: str
    lanes: int = 1
    """Channels: of a work-item when sliding, and at least of a work-group when staged."""
    columns: int = 1
    rows: int = 1
    ahead: int = 1
    """The steps by which a slide's loads lead."""
    group: int = 128
    """The most work-items in a work-group."""
    unrolled: int = 0
    """1 builds the rows into a slide."""
    lead: int = 0
    """The MiB by which a slide prefetches its input."""
