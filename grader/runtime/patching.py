"""Temporary monkey patches."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def replace_attributes(owner: object, **attributes: object) -> Iterator[None]:
    """Return a context in which `owner` has `attributes`."""
    instance_names = [name for name in attributes if name in getattr(owner, "__dict__", ())]
    originals = {name: getattr(owner, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)
            if name not in instance_names and name in getattr(owner, "__dict__", ()):
                delattr(owner, name)  # it was inherited
