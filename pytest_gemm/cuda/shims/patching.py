"""Patches attributes temporarily. `mock.patch` is too slow to use around every call."""

from contextlib import ExitStack


def patch(cleanup: ExitStack, owner: object, **attributes: object) -> None:
    for name, value in attributes.items():
        if name in vars(owner):
            cleanup.callback(setattr, owner, name, vars(owner)[name])
        else:
            cleanup.callback(delattr, owner, name)
        setattr(owner, name, value)
