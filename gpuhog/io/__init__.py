"""Users' files, in and out, as plain data."""
