"""Reads the files that earlier versions wrote."""

import json
from pathlib import Path


def stored_data(name):
    return json.loads((Path(__file__).with_name("data") / f"{name}.json").read_text("utf-8"))
