"""Edits a lab as the browser does, and reads its answer."""

import json


def send(lab, name, **values):
    """The scene that answers one edit, as the browser gets it."""
    lab._receive(lab, {"ticket": "t", "edits": [[name, values]]}, [])
    return scene_of(lab)


def scene_of(lab):
    return json.loads(json.dumps(lab._scene, allow_nan=False, ensure_ascii=False).encode())


def labels(tokens):
    return [token["label"] for token in tokens]
