"""The statements of a `Session`, grouped by subject."""
