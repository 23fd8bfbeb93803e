"""Runs the attempts of steps that have an `image` as Kubernetes Jobs."""
