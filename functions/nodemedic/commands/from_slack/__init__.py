"""What people click and type in Slack: who may ask it, and which request it becomes."""
