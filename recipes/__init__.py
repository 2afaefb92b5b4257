"""How the built-in models are made. docs/models.md describes the data."""
