"""Slack: which message an incident belongs to, how it reads, and getting it there."""
