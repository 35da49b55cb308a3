"""An `Aws` whose every call goes to one method, for tests that need no sandbox."""

from functools import partial
from types import SimpleNamespace

from nodemedic.aws.clients import Aws


class ScriptedAws(Aws):
    def call(self, service, operation, **arguments):
        raise NotImplementedError

    def client(self, service, *, once=False):
        return _Client(partial(self.call, service))


class _Client:
    def __init__(self, call):
        self._call = call

    def __getattr__(self, operation):
        return partial(self._call, operation)

    def get_paginator(self, operation):
        def paginate(PaginationConfig=None, **arguments):
            yield (page := self._call(operation, **arguments))
            if key := page.get("LastEvaluatedKey"):
                yield from paginate(**arguments | {"ExclusiveStartKey": key})

        return SimpleNamespace(paginate=paginate)
