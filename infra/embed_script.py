"""Copy infra/clean-host.sh into the SSM document in template.yaml (`make template`)."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MARKED = re.compile(r"( +)(# BEGIN infra/clean-host.sh\n).*?( +# END infra/clean-host.sh)", re.S)


def embedded(template: str, script: str) -> str:
    code = [line for line in script.splitlines() if line and not line.lstrip().startswith("#")]
    block = "- |\n" + textwrap.indent("\n".join(code), "  ") + "\n"
    return MARKED.sub(lambda m: m[1] + m[2] + textwrap.indent(block, m[1]) + m[3], template)


if __name__ == "__main__":
    path = ROOT / "template.yaml"
    path.write_text(embedded(path.read_text(), (ROOT / "infra/clean-host.sh").read_text()))
