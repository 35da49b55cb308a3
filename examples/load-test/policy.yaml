# Tests GPUs with dcgm-diag.yaml. docs/load-test.md explains how to install this.
health:
  test: {template: dcgm-diag, timeout: 12m}
