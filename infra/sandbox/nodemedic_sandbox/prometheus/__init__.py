"""A real Prometheus, and the simulated exporters that it scrapes."""
