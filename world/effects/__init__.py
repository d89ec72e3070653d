"""Every setting that a user gives has an effect, or is refused. Start reading at `check.py`."""
