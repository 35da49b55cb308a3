# NVIDIA's diagnostic as a load test. This example has never run on a real GPU, so try it with
# `nodemedic test-node` before you rely on it. nodemedic adds the node and the request for its GPUs.
apiVersion: v1
kind: PodTemplate
metadata:
  name: dcgm-diag
  namespace: nodemedic-tasks
template:
  spec:
    automountServiceAccountToken: false
    containers:
      - name: diag
        # Choose a tag that supports your driver's CUDA version.
        image: nvcr.io/nvidia/cloud-native/dcgm:4.4.2-1-ubuntu22.04
        command: [sh, -c]
        # dcgmi needs DCGM's host engine. If that cannot start, 125 says that no GPU is to blame.
        # Level 2 takes a few minutes. Level 3 stresses the GPUs for much longer.
        args: ["nv-hostengine || exit 125; exec dcgmi diag --run 2"]
        # With this, the end of the report appears in the incident.
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          capabilities: {add: [SYS_ADMIN]}
