"""The commands that ask several stacks at once, and join their answers."""
