"""Telling whether a value, or the code that it would run, has changed."""

from workbench.fingerprint.digest import bytes_of, fingerprint, is_users
from workbench.fingerprint.tags import frozen_fields, omitted_fields, stable_repr, stored_name

__all__ = [
    "bytes_of",
    "fingerprint",
    "frozen_fields",
    "is_users",
    "omitted_fields",
    "stable_repr",
    "stored_name",
]
