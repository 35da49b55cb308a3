"""The stack as template.yaml describes it: its roles, triggers and functions."""
