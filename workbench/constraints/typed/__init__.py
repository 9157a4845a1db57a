"""Python types as constraints: a schema makes the masks, and pydantic judges the value."""
