"""User data in the forms that eksctl, Terraform's EKS module and Bottlerocket give it."""

import base64
import gzip

import yaml

LABELS = "team=vision,tier=gpu"
TAINT = "dedicated=ml:NoSchedule"


def encoded(text, packed=False):
    data = text if isinstance(text, bytes) else text.encode()
    return base64.b64encode(gzip.compress(data) if packed else data).decode()


def eksctl(labels=LABELS, taints=TAINT):
    environment = f"CLUSTER_NAME=sandbox\nNODE_LABELS={labels}\nNODE_TAINTS={taints}\n"
    helper = 'NODE_LABELS="${NODE_LABELS},node-lifecycle=$(get_lifecycle)"\n'
    files = [
        {"path": "/var/lib/cloud/scripts/eksctl/bootstrap.helper.sh", "content": helper},
        {"path": "/etc/eksctl/kubelet.env", "content": environment},
    ]
    config = yaml.safe_dump({"write_files": files}, default_style="|")
    return encoded(f"#cloud-config\n{config}", packed=True)


def nodeadm(labels=LABELS, taints=TAINT):
    flags = [f"--node-labels={labels}", f"--register-with-taints={taints}"]
    config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
    part = yaml.safe_dump(config | {"spec": {"kubelet": {"flags": flags}}})
    return encoded(
        'Content-Type: multipart/mixed; boundary="B"\nMIME-Version: 1.0\n\n'
        "--B\nContent-Type: text/x-shellscript\n\n#!/bin/bash\nyum install -y htop\n"
        f"--B\nContent-Type: application/node.eks.aws\n\n{part}\n--B--\n"
    )


def bottlerocket():
    return encoded(
        '[settings.kubernetes.node-labels]\nteam = "vision"\ntier = "gpu"\n'
        '[settings.kubernetes.node-taints]\ndedicated = ["ml:NoSchedule"]\n'
    )


def bootstrap(labels=LABELS):
    flags = f"--node-labels={labels} --register-with-taints={TAINT}"
    return encoded(f'#!/bin/bash\n/etc/eks/bootstrap.sh c \\\n --kubelet-extra-args "{flags}"\n')


FORMS = {form.__name__: form() for form in (eksctl, nodeadm, bottlerocket, bootstrap)}
