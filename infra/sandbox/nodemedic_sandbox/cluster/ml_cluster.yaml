# The workloads of the small ML cluster.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: ml}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: amazon-cloudwatch}}

  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: notebook, namespace: ml}
    spec:
      serviceName: notebook
      selector: {matchLabels: {notebook-name: notebook}}
      template:
        metadata:
          labels: {notebook-name: notebook}
          annotations: &timing {sandbox.nodemedic/ready-after: "1", sandbox.nodemedic/exit-after: "1"}
        spec:
          containers:
            - name: notebook
              image: kubeflownotebookswg/jupyter-pytorch-cuda
              resources: {limits: {nvidia.com/gpu: 1, memory: 16Gi}}
              volumeMounts: [{name: dshm, mountPath: /dev/shm}]
          volumes: [{name: dshm, emptyDir: {medium: Memory}}]

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: trainer, namespace: ml}
    spec:
      backoffLimit: 0
      podFailurePolicy:
        rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
      template:
        metadata: {labels: {app: trainer}, annotations: *timing}
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: pytorch/pytorch
              resources: {limits: {nvidia.com/gpu: 2, memory: 32Gi}}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: model-server, namespace: ml}
    spec:
      replicas: 2
      selector: &servers {matchLabels: {app: model-server}}
      template:
        metadata: {labels: {app: model-server}, annotations: *timing}
        spec:
          containers:
            - name: server
              image: tensorflow/serving
              resources: {requests: {cpu: "1"}, limits: {memory: 2Gi}}

  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: model-server, namespace: ml}
    spec: {maxUnavailable: 1, selector: *servers}

  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: nvidia-device-plugin-daemonset, namespace: kube-system}
    spec:
      selector: {matchLabels: {name: nvidia-device-plugin-ds}}
      template:
        metadata: {labels: {name: nvidia-device-plugin-ds}}
        spec:
          priorityClassName: system-node-critical
          tolerations: &gpu-taint [{key: nvidia.com/gpu, operator: Exists}]
          containers: [{name: plugin, image: nvidia/k8s-device-plugin}]

  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: dcgm-exporter, namespace: amazon-cloudwatch}
    spec:
      selector: {matchLabels: {k8s-app: dcgm-exporter}}
      template:
        metadata: {labels: {k8s-app: dcgm-exporter}}
        spec:
          tolerations: *gpu-taint
          containers: [{name: exporter, image: nvidia/dcgm-exporter}]

  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: cloudwatch-agent, namespace: amazon-cloudwatch}
    spec:
      selector: {matchLabels: {name: cloudwatch-agent}}
      template:
        metadata: {labels: {name: cloudwatch-agent}}
        spec:
          tolerations: *gpu-taint
          containers: [{name: agent, image: amazon/cloudwatch-agent}]

  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: volume-monitor, namespace: default}
    spec:
      selector: {matchLabels: {name: volume-monitor}}
      template:
        metadata: {labels: {name: volume-monitor}}
        spec:
          tolerations: *gpu-taint
          containers: [{name: monitor, image: volume-monitor}]
