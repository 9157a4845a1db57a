"""Steering generation: the driver, and the controllers and scripts that it runs."""
