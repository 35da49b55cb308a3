"""The policy's `gpus` section."""

from nodemedic.model.units import Duration, Percent
from nodemedic.policy.keys import Mode, Name, key
from nodemedic.policy.sections import Section


class Gpus(Section):
    """GPUs that are held but not used."""

    mode: Mode = key(
        "notify", "It only ever reports, so `auto` and `approve` are the same as `notify`."
    )
    idle_for: Duration = key("2h", "How long a GPU must have been unused.")
    idle_below: Percent = key("5%", "Utilisation under this is no use.")
    system_daemonsets: list[Name] = key([], "More DaemonSets that may reach GPUs unasked.")
