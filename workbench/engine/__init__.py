"""The prefix tree, and the step that runs all waiting sequences as one batch."""
