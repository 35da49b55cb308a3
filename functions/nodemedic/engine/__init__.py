"""Runs remedies: leases, follow-ups, guards, dry run and notification."""
