"""What a run leaves behind: plain data, and the table and text that are views of it."""
