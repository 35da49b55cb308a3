"""Follows every change to an app's pods, so that not even a short outage goes unseen."""

import json
import subprocess
import threading
import time

from tests.rig import until


class Watch:
    def __init__(self, rig, app):
        self._rig, self._ready = rig, {pod["metadata"]["uid"] for pod in rig.ready(app=app)}
        pods = f"/api/v1/namespaces/ml/pods?labelSelector=app={app}"
        version = rig.kube("GET", pods)["metadata"]["resourceVersion"]
        self._url = f"{pods}&watch=true&resourceVersion={version}"
        self._app = app
        # Each is a time, and how many pods were Ready from then on.
        self._counts = [(time.time(), len(self._ready))]

    def __enter__(self):
        command = ["kubectl", "get", "--raw", self._url]
        self._kubectl = subprocess.Popen(command, env=self._rig.env(), stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                until(
                    lambda: (
                        self._ready
                        == {p["metadata"]["uid"] for p in self._rig.ready(app=self._app)}
                    )
                )
        finally:
            self._kubectl.terminate()
            self._reader.join()
            self._kubectl.communicate()
            self._counts.append((time.time(), len(self._ready)))

    @property
    def fewest_ready(self):
        return min(count for _, count in self._counts)

    @property
    def seconds_with_none(self):
        spans = zip(self._counts, self._counts[1:], strict=False)
        return sum(end - began for (began, count), (end, _) in spans if not count)

    def _read(self):
        for line in self._kubectl.stdout:
            change = json.loads(line)
            meta, conditions = (
                change["object"]["metadata"],
                change["object"]["status"].get("conditions", []),
            )
            is_ready = any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
            serves = is_ready and change["type"] != "DELETED" and "deletionTimestamp" not in meta
            self._ready = self._ready | {meta["uid"]} if serves else self._ready - {meta["uid"]}
            self._counts.append((time.time(), len(self._ready)))
