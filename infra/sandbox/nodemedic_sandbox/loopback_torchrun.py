"""The real torchrun, with its store on 127.0.0.1. By itself it would listen on every address.

It is a script for a Python that has PyTorch, and imports nothing of the sandbox.
"""

import socket
from importlib import import_module
from typing import Any


def main() -> None:
    rendezvous: Any = import_module("torch.distributed.elastic.rendezvous.static_tcp_rendezvous")
    any_address_store = rendezvous.TCPStore

    def store(host: str, port: int, size: int, is_master: bool, *rest: Any, **named: Any) -> Any:
        if is_master:
            named["master_listen_fd"] = socket.create_server(("127.0.0.1", port)).detach()
        return any_address_store(host, port, size, is_master, *rest, **named)

    rendezvous.TCPStore = store
    import_module("torch.distributed.run").main()


if __name__ == "__main__":
    main()
