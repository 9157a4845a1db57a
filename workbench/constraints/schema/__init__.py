"""JSON Schema: llguidance makes the masks, and jsonschema judges the finished value."""
