"""The replies of chat models: reading them, constraining their tool calls, and adding turns."""
