"""The routes that render HTML pages."""
