"""Wires all simulated components together. A reset replaces the whole `Simulation`."""

import json
import logging
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import yaml

from nodemedic_sandbox import slack
from nodemedic_sandbox.account import CLUSTER, Json
from nodemedic_sandbox.aws.alarms import Alarms
from nodemedic_sandbox.aws.autoscaling import AutoScaling
from nodemedic_sandbox.aws.cloudwatch import CloudWatch
from nodemedic_sandbox.aws.dynamodb import DynamoDb, Tables
from nodemedic_sandbox.aws.ebs import Ebs
from nodemedic_sandbox.aws.ec2 import Ec2
from nodemedic_sandbox.aws.eks import Eks
from nodemedic_sandbox.aws.elbv2 import LoadBalancing
from nodemedic_sandbox.aws.fleet import Fleet
from nodemedic_sandbox.aws.gateway import Gateway
from nodemedic_sandbox.aws.group_setup import GroupSetup
from nodemedic_sandbox.aws.group_sources import GroupSources
from nodemedic_sandbox.aws.hooks import Hooks
from nodemedic_sandbox.aws.iam import Iam
from nodemedic_sandbox.aws.launch_templates import LaunchTemplates
from nodemedic_sandbox.aws.machines import Machines
from nodemedic_sandbox.aws.moto import Moto
from nodemedic_sandbox.aws.prices import PriceList, SpotPrices
from nodemedic_sandbox.aws.reservations import Reservations
from nodemedic_sandbox.aws.run_instances import RunInstances
from nodemedic_sandbox.aws.secrets import Secrets
from nodemedic_sandbox.aws.service import Joined, Service
from nodemedic_sandbox.aws.settings import Quotas, Sts
from nodemedic_sandbox.aws.sns import Sns
from nodemedic_sandbox.aws.sqs import Sqs
from nodemedic_sandbox.aws.ssm import Ssm
from nodemedic_sandbox.aws.ssm_documents import SsmDocuments
from nodemedic_sandbox.aws.zones import AvailabilityZones, ZonalShifts
from nodemedic_sandbox.cluster.containers import Containers
from nodemedic_sandbox.cluster.control_plane import Plane
from nodemedic_sandbox.cluster.iam_token import BadTokenError, signer_of
from nodemedic_sandbox.cluster.kubelets import Kubelets
from nodemedic_sandbox.cluster.nodes import Nodes
from nodemedic_sandbox.disks import Disks
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.faults import Faults
from nodemedic_sandbox.home import Home, shipped
from nodemedic_sandbox.karpenter.controller import Karpenter
from nodemedic_sandbox.prometheus.access import PrometheusAccess
from nodemedic_sandbox.prometheus.exporters import Exporters
from nodemedic_sandbox.prometheus.server import Prometheus
from nodemedic_sandbox.sickness import Sickness
from nodemedic_sandbox.slack_app import SlackApp
from nodemedic_sandbox.specs import Deployment
from nodemedic_sandbox.stack.function_urls import FunctionUrls
from nodemedic_sandbox.stack.functions import Functions
from nodemedic_sandbox.stack.inspection import FunctionSettings, Rules, Stacks
from nodemedic_sandbox.stack.resources import Function, QueueRule, read_functions, read_queue_rules
from nodemedic_sandbox.stack.template import Template
from nodemedic_sandbox.stack.triggers import Bus, Poller
from nodemedic_sandbox.stack.user_rules import UserRules
from nodemedic_sandbox.stack.workers import Runtime, Worker
from nodemedic_sandbox.tasks import Tasks

# Optional RBAC files, each with the policy section and key that require it.
_OPTIONAL_RBAC = {
    "infra/rbac-memory.yaml": ("memory", "workloads"),
    "infra/rbac-reclaim.yaml": ("gpus", "reclaim_namespaces"),
    "infra/rbac-surge.yaml": ("evacuate", "surge_single_replicas"),
}


@dataclass(frozen=True)
class Fixtures:
    """The components that survive resets and last as long as the daemon."""

    home: Home
    plane: Plane
    runtime: Runtime
    template: Path
    endpoint: str
    flags: mmap.mmap
    moto: Callable[[], Moto]
    tables: Callable[[], Tables] = DynamoDb
    # The in-memory sandbox does not use the remaining fields.
    kubelet_port: int = 0
    prometheus: Prometheus | None = None
    # The open file that every process of the sandbox holds.
    lock: int = -1


class Simulation:
    def __init__(self, fixtures: Fixtures) -> None:
        self._fixtures, plane = fixtures, fixtures.plane
        self._tasks = tasks = Tasks()
        self._schedules = Tasks()
        self._access_entries: list[Json] = []
        self.identity_mapped = True
        self.deployment = Deployment()
        self.resources: dict[str, str] = {}
        self.faults = Faults(tasks, fixtures.flags)
        self.slack = slack.Slack()
        containers = Containers(plane.api, tasks, fixtures.home / "pods", fixtures.lock)
        self.kubelets = Kubelets(plane.api, tasks, fixtures.kubelet_port, containers)
        self.nodes = Nodes(plane.api, tasks, self.kubelets)
        self.sqs = Sqs(fixtures.endpoint)
        self.functions = Functions(fixtures.runtime, tasks, self.sqs)
        self.urls = FunctionUrls(self.functions)
        self.slack_app = SlackApp(self.slack, self.urls, fixtures.endpoint)
        self.bus, self.sns = Bus(self.functions, self.sqs), Sns(self.sqs, self.functions)
        self.machines = Machines(tasks, self.bus, self.nodes)
        self.hooks = Hooks(self.bus, self.sqs, self.sns)
        self.fleet = Fleet(tasks, self.bus, self.machines, self.hooks)
        self.cloudwatch, self.dynamodb = CloudWatch(), fixtures.tables()
        self._moto = moto = fixtures.moto()
        self.secrets, self.quotas = Secrets(), Quotas(self.functions)
        self._stacks, self._rules = Stacks(moto), Rules(self.bus, moto)
        self.ebs = Ebs(self.machines, moto)
        self.disks = Disks(tasks, self.bus, self.cloudwatch, self.nodes, self.ebs)
        self.machines.on_rebooted = self.disks.extend_at_boot
        self.kubelets.on_replaced.append(self.disks.daemon_replaced)
        self.sickness = Sickness(plane.api, tasks, self.kubelets, self.nodes, self.machines)
        self.exporters = Exporters(plane.api, self.machines, self.disks, self.sickness)
        self.kubelets.on_replaced.append(self.exporters.daemon_replaced)
        self.prometheus = PrometheusAccess(fixtures.prometheus, self.faults)
        self.ssm = Ssm(tasks, self.machines, self.disks.run_script)
        self.list_prices, self.spot_prices = PriceList(), SpotPrices()
        self.reservations = Reservations(self.machines)
        self.zonal_shifts = ZonalShifts(plane.api, tasks, self.bus, self.machines)
        self.iam = Iam(self.functions)
        self.eks = Eks(tasks, self.fleet, moto, plane.url, plane.authority)
        self.gateway = Gateway(self._services(), self.functions, self.faults, moto, self.iam)

    @cached_property
    def karpenter(self) -> Karpenter:
        """It starts on first use, so a cluster without pools has none of its watches or timers."""
        plane = self._fixtures.plane
        return Karpenter(plane, self._tasks, self.bus, self.machines, self.ssm.offline)

    def _services(self) -> dict[str, Service]:
        tasks, moto = self._tasks, self._moto
        fleet, machines = self.fleet, self.machines
        templates = LaunchTemplates(fleet, moto)
        sources = GroupSources(fleet, templates, moto)
        scaling = AutoScaling(fleet, self.hooks, sources)
        alarms = Alarms(self.cloudwatch, self.bus, self.sns, self.functions)
        return {
            "aps": self.prometheus,
            "arc-zonal-shift": self.zonal_shifts,
            "autoscaling": Joined(scaling, GroupSetup(tasks, fleet, scaling, sources, moto)),
            "cloudformation": self._stacks,
            "cloudwatch": Joined(self.cloudwatch, alarms),
            "dynamodb": self.dynamodb,
            "ec2": Joined(
                Ec2(machines, self.reservations, self.ebs, moto),
                self.ebs,
                templates,
                sources,
                RunInstances(machines, templates, moto),
                self.spot_prices,
                self.reservations,
                AvailabilityZones(),
            ),
            "eks": self.eks,
            "elbv2": LoadBalancing(fleet, machines, moto),
            "events": Joined(
                self.bus, self._rules, UserRules(self.bus, self._rules, self.sqs, self.sns, moto)
            ),
            "iam": self.iam,
            "lambda": Joined(self.functions, FunctionSettings(self.functions, moto)),
            "pricing": self.list_prices,
            "secretsmanager": self.secrets,
            "service-quotas": self.quotas,
            "sns": self.sns,
            "sqs": self.sqs,
            "ssm": Joined(self.ssm, SsmDocuments(self.ssm, moto)),
            "sts": Sts(),
        }

    async def deploy(self, deployment: Deployment) -> None:
        """Create or update the stack. Tables, queues and what they hold are kept."""
        fixtures, policy = self._fixtures, deployment.policy
        packed = shipped("infra/policy.yaml").read_text() if policy is None else policy
        # The user would set this parameter for such a policy, as they would apply its RBAC file.
        prefix = {"DocumentPrefix": "nodemedic-"} if _has_step(packed, "document") else {}
        parameters = prefix | self._parameters(deployment)
        text, given = fixtures.template.read_text(), tuple(parameters.items())
        template, functions, queue_rules = _read_stack(text, given, fixtures.endpoint)
        if deployment.code:
            # An older version's stack lacks the functions that were added since.
            functions = {n: f for n, f in functions.items() if _has_handler(deployment.code, f)}
        fixtures.runtime.pack(packed, is_custom=bool(policy), code=deployment.code)
        for file, key in _OPTIONAL_RBAC.items():
            # Earlier releases granted all of these rights by default.
            if deployment.code or _in_policy(packed, *key):
                await fixtures.plane.apply_rbac(file)
        if _has_step(packed, "pod") or _in_policy(packed, "health", "test"):
            await fixtures.plane.apply_rbac("infra/rbac-tasks.yaml")
        await fixtures.runtime.preload(list(functions.values()))
        self.slack.invite_to(_team_channels(packed))
        await self._schedules.close()
        self.resources = template.references()
        self.set_account(deployment)
        self._create_resources(template)
        self._wire(functions, queue_rules)

    def set_account(self, deployment: Deployment) -> None:
        self.deployment, self.functions.limit = deployment, deployment.concurrency
        self.faults.set_latency(deployment.latency)

    async def close(self) -> None:
        self.faults.clear()
        for queue in self.sqs.queues.values():
            queue.consumer = None
        await self._schedules.close()
        await self._tasks.close()
        for worker in self.functions.workers:
            worker.kill()

    def review_token(self, token: str) -> Json:
        """The status of a TokenReview."""
        try:
            access_key, session_token = signer_of(token)
            worker = self.functions.by_access_key.get(access_key)
            if not worker or worker.session_token != session_token:
                raise BadTokenError("it was not signed with a function's credentials")
            if user := self.kubernetes_user(worker):
                return {"authenticated": True, "user": user}
            raise BadTokenError(f"{worker.function.role.name} has no access entry")
        except BadTokenError as error:
            logging.warning("refused a Kubernetes token: %s", error)
            return {"authenticated": False}

    def kubernetes_user(self, worker: Worker) -> Json | None:
        for entry in self._access_entries if self.identity_mapped else []:
            if entry["PrincipalArn"] == worker.function.role.arn:
                return {
                    "username": entry.get("Username", entry["PrincipalArn"]),
                    "groups": entry.get("KubernetesGroups", []),
                    "extra": {"function": [worker.function.logical_id]},
                }
        return None

    def _parameters(self, deployment: Deployment) -> dict[str, str]:
        plane, endpoint = self._fixtures.plane, self._fixtures.endpoint
        channel = {"channel": slack.CHANNEL, "api_url": f"{endpoint}/api/"}
        channel |= {"signing_secret": slack.SIGNING_SECRET}
        secrets = {
            "token": {"token": slack.TOKEN, **channel},
            "write-only": {"token": slack.WRITE_ONLY_TOKEN, **channel},
            "webhook": {"webhook_url": endpoint + slack.WEBHOOK_PATH},
            "off": {},
        }
        if deployment.slack not in secrets:
            raise SandboxError("slack must be token, write-only, webhook or off")
        secret_arn = self.secrets.keep_slack_secret(json.dumps(secret := secrets[deployment.slack]))
        parameters = {"ClusterName": CLUSTER, "SlackSecretArn": secret_arn if secret else ""}
        parameters |= deployment.parameters
        if parameters.get("ClusterEndpoint") == CLUSTER:
            own = {"ClusterCa": plane.authority, "ClusterId": CLUSTER}
            return own | parameters | {"ClusterEndpoint": plane.url}
        if parameters.get("ClusterEndpoint", "") not in ("", plane.url):
            raise SandboxError(
                f"the sandbox reaches no other cluster; use ClusterEndpoint={CLUSTER}"
            )
        return parameters

    def _create_resources(self, template: Template) -> None:
        for name, properties in template.of_type("AWS::DynamoDB::Table").items():
            self.dynamodb.ensure_table(template.name(name), properties)
        for name, properties in template.of_type("AWS::SQS::Queue").items():
            self.sqs.ensure_queue(template.name(name), properties)
        for name, properties in template.of_type("AWS::SSM::Document").items():
            self.ssm.documents[template.name(name)] = properties["Content"]
            document = {"Name": template.name(name), "Content": json.dumps(properties["Content"])}
            self._moto.copy("ssm", "CreateDocument", document | {"DocumentType": "Command"})
        for name, properties in template.of_type("AWS::SSM::Parameter").items():
            self.ssm.parameters[template.name(name)] = properties["Value"]
        for name, properties in template.of_type("AWS::CloudWatch::Dashboard").items():
            body = {
                "DashboardName": template.name(name),
                "DashboardBody": properties["DashboardBody"],
            }
            self._moto.copy("cloudwatch", "PutDashboard", body)
        self._stacks.show(template)
        for name, properties in template.of_type("AWS::CloudWatch::Alarm").items():
            self.cloudwatch.put_metric_alarm(properties | {"AlarmName": template.name(name)})
        for name in template.of_type("AWS::SNS::Topic"):
            topic = self.sns.call("CreateTopic", {"Name": template.name(name)})["TopicArn"]
            if name == "PagerTopic":
                # The user does this after a deploy. The sandbox delivers no mail.
                on_call = {"Protocol": "email", "Endpoint": "on-call@sandbox.invalid"}
                self.sns.call("Subscribe", {"TopicArn": topic, **on_call})
        self._access_entries = list(template.of_type("AWS::EKS::AccessEntry").values())
        if not self._access_entries:
            # On kops the user maps the role by hand, as the stack's RoleArn output tells them to.
            role = template.section("Outputs").get("RoleArn", {}).get("Value")
            identity = {"Username": "nodemedic", "KubernetesGroups": ["nodemedic"]}
            self._access_entries = [{"PrincipalArn": role, **identity}]

    def _wire(self, functions: dict[str, Function], queue_rules: list[QueueRule]) -> None:
        self.functions.retire_workers()
        for queue in self.sqs.queues.values():
            queue.consumer = None
        self.bus.queue_rules = queue_rules
        for rule in queue_rules:
            self._rules.show_rule(rule.name, {"EventPattern": json.dumps(rule.pattern)}, rule.queue)
        self.functions.deployed = functions
        self._schedules = Tasks()
        for function in functions.values():
            self._rules.show(function)
            for trigger in function.queues:
                queue = self.sqs.find(trigger.arn)
                queue.consumer = Poller(
                    self._tasks, self.functions, self.faults, function, trigger
                ).wake
                queue.changed()
            for schedule in function.schedules if self.deployment.schedules else []:
                self._schedules.spawn(self.bus.keep_schedule(function, schedule))


@lru_cache(maxsize=8)
def _read_stack(
    text: str, parameters: tuple[tuple[str, str], ...], endpoint: str
) -> tuple[Template, dict[str, Function], list[QueueRule]]:
    template = Template(text, dict(parameters), endpoint)
    return template, read_functions(template), read_queue_rules(template)


def _in_policy(policy: str, section: str, key: str) -> object:
    try:
        return yaml.safe_load(policy)[section][key]
    except (yaml.YAMLError, LookupError, TypeError):
        return None


def _has_step(policy: str, kind: str) -> bool:
    """Whether one of the policy's rules has a step of this kind."""
    try:
        rules = yaml.safe_load(policy)["rules"] if "rules" in policy else []
        return any(kind in one for rule in rules for one in rule["steps"] if isinstance(one, dict))
    except (yaml.YAMLError, LookupError, TypeError):
        return False


def _team_channels(policy: str) -> list[str]:
    channels = _in_policy(policy, "slack", "channels")
    return [str(name) for name in channels.values()] if isinstance(channels, dict) else []


def _has_handler(code: str, function: Function) -> bool:
    *module, _ = function.handler.split(".")
    return Path(code, *module).with_suffix(".py").exists()
