"""The on-call's commands."""
