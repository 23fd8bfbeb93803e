"""The JSON API's routes and request models."""
