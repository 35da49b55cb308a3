"""The simulated AWS account: one module per service, behind one gateway."""
