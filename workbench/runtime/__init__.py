"""Running programs: their coroutines, the driver loop, usage, and submitted runs."""
