"""Kubernetes, in the model's terms: no API dictionary or exception leaves this package."""
