"""Replaces attributes for a while. It is done around every call, where `mock.patch` is too slow."""

from contextlib import ExitStack


def replace(undoing: ExitStack, owner: object, **attributes: object) -> None:
    for name, value in attributes.items():
        if name in vars(owner):
            undoing.callback(setattr, owner, name, vars(owner)[name])
        else:
            undoing.callback(delattr, owner, name)
        setattr(owner, name, value)
