"""moto's server, in a process of its own so that its slow imports never hold up a function."""

import logging
import sys

from moto.core.config import default_user_config
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from nodemedic_sandbox.account import HOST


def _stay_inside(event: str, arguments: tuple[object, ...]) -> None:
    # Some of moto's services would start containers, or fetch a URL that a request names.
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise PermissionError("the sandbox's moto opens no connections")


def main(descriptor: int) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    default_user_config["batch"] = default_user_config["lambda"] = {"use_docker": False}
    application = DomainDispatcherApplication(create_backend_app)
    # One request at a time, since moto's writes are not atomic.
    server = make_server(HOST, 0, application, fd=descriptor)
    sys.addaudithook(_stay_inside)
    server.serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]))
