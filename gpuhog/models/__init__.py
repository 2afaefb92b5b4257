"""The built-in models. docs/models.md has their cards."""

from gpuhog.models.built_in import BUILT_IN, find
