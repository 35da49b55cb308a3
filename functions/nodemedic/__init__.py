"""Serverless remediation for Kubernetes ML clusters on AWS."""

__version__ = "0.2.0"
