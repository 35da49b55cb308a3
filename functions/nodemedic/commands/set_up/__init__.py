"""The commands that check a stack's set-up: `doctor`, with its checks, and `drill`."""
