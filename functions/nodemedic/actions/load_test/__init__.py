"""Putting a node's GPUs under load, with the pod that the policy's `health.test` names."""
