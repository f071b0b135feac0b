"""The entry points, and the driver that they share. Start with `driver.py`."""
