"""The real control plane and the simulated kubelets around it."""
