"""What users write against: controllers and their actions, scripts, and writers."""
