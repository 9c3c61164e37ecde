"""The path and type of each field of a JSON document."""

from collections import defaultdict

TYPES = {dict: "object", list: "array", str: "string", bool: "bool", int: "int", float: "float"}


def fields_of(document):
    types = defaultdict(set)
    for path, value in _walk(document, ""):
        types[path].add(TYPES.get(type(value), "null"))
    return {path: " ".join(sorted(names)) for path, names in types.items() if path}


def _walk(value, path):
    yield path, value
    if isinstance(value, dict):
        for key, entry in value.items():
            # Thread pools are named after the libraries of the machine.
            yield from _walk(entry, f"{path}[]" if path.endswith(".threads") else f"{path}.{key}")
    elif isinstance(value, list):
        for entry in value:
            yield from _walk(entry, f"{path}[]")


def broken_fields(stored, now):
    """Fields that are gone or of another type. A list of plain values may have become empty."""
    return {
        path: (types, now.get(path, "absent"))
        for path, types in stored.items()
        if not (_agree(path, types, now[path]) if path in now else path.endswith("[]"))
    }


def _agree(path, stored, now):
    allowed = set(stored.split())
    if ".fingerprint." in path:
        allowed.add("null")  # what can be observed depends on the machine
    if "float" in allowed:
        allowed.add("int")
    return stored == "null" or set(now.split()) <= allowed
