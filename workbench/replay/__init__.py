"""Running a program again from its trace: to branch it, explain a token, or step back."""
