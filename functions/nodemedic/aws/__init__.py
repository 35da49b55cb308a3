"""AWS, in the model's terms: no SDK dictionary or exception leaves this package."""
