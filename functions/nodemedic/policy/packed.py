"""The policy that a build packs beside the code, and how to tell that a deploy has changed it.

While CloudFormation updates a stack, or rolls it back, old and new packages run side by side. Each
package therefore carries the time of its build, and only a later build can bring a new file.
"""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from nodemedic.model.base import Stored
from nodemedic.policy.reader import PolicyFile, read_policy, read_policy_file

POLICY, BUILT_AT = "policy.yaml", "built-at"


class Stamp(Stored):
    """Identifies the file that a deploy has brought."""

    fingerprint: str
    built_at: datetime


class Packed(NamedTuple):
    file: PolicyFile
    # None for a policy that no build has packed, such as a preview's or a release's.
    built_at: datetime | None = None
    is_release: bool = False

    @property
    def stamp(self) -> Stamp | None:
        if self.built_at is None:
            return None
        return Stamp(fingerprint=self.file.fingerprint, built_at=self.built_at)

    def differs_from(self, deployed: Stamp | None) -> bool:
        if self.built_at is None:
            return False
        if deployed is None:
            # Only releases have been deployed so far. A file that nobody has edited is no change.
            return self.file.policy.hash != read_policy(b"", POLICY).hash
        return deployed.fingerprint != self.file.fingerprint

    def replaces(self, deployed: Stamp | None) -> bool:
        """Whether this is a changed file, from a later build than the last one that was stored."""
        is_earlier = deployed and self.built_at and self.built_at <= deployed.built_at
        return self.differs_from(deployed) and not is_earlier


def read_packed(folder: Path) -> Packed:
    """The zip of `make release` serves every cluster, so it has no policy and replaces none."""
    if not (folder / POLICY).exists():
        return Packed(read_policy_file(b"", POLICY), is_release=True)
    file = read_policy_file((folder / POLICY).read_bytes(), POLICY)
    return Packed(file, datetime.fromisoformat((folder / BUILT_AT).read_text()))
