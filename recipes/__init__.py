"""How the built-in models are made. docs/development/models.md describes the data."""
