"""The checks of the course's exercises, a module for each lesson. None of them needs a download."""
