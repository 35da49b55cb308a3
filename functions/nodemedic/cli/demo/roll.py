"""The scene in which a bad image stops at the canary, and a good one moves a job once."""

from nodemedic.cli.demo.stage import Stage

POLICY = """\
health: {test: {template: burn}}
guards: {max_nodes: 2}
"""
_MANIFESTS = """\
apiVersion: v1
kind: PodTemplate
metadata: {name: burn, namespace: nodemedic-tasks}
template:
  metadata: {annotations: {sandbox.nodemedic/exit-code: "0", sandbox.nodemedic/run-for: "2"}}
  spec: {containers: [{name: burn, image: dcgm}]}
---
apiVersion: v1
kind: Namespace
metadata: {name: ml}
---
apiVersion: batch/v1
kind: Job
metadata: {name: trainer, namespace: ml}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {annotations: {nodemedic/checkpoint-wait: 3s}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]
"""


def play(stage: Stage) -> None:
    sandbox = stage.sandbox
    sandbox.add_group("gpu", type="g5.xlarge", size=3, max=5, boot_time=2)
    sandbox.apply(_MANIFESTS)
    stage.await_running("ml", 2)
    stage.tell("A training job runs on two of a group's three nodes:")
    stage.show_pods("ml")

    stage.tell("The group gets a new image, whose driver fails under load. nodemedic roll gpu:")
    sandbox.new_image("gpu", breaks_gpus=True)
    stage.ask("roll", group="gpu", outdated=True, requested_by="demo")
    stage.follow("roll")
    stage.tell("The job has not been touched:")
    stage.show_pods("ml")

    stage.tell("The next image is good. nodemedic roll gpu:")
    sandbox.new_image("gpu")
    stage.ask("roll", group="gpu", outdated=True, requested_by="demo")
    stage.follow("roll")
    stage.await_running("ml", 2)
    stage.tell("Both ranks have moved together, and only once:")
    stage.show_pods("ml")
    stage.show_slack()
