"""The first stage: linear templates that score every window. `templates.py` is the place to start."""
