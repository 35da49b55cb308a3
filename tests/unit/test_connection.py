import ssl
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

from nodemedic.cluster.api import Api
from nodemedic.cluster.connection import TokenConnection
from nodemedic_sandbox.cluster.certificates import write_certificates


class Answering(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


def test_new_ca_is_fetched_once_the_server_presents_it(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for folder in (old, new):
        folder.mkdir()
        write_certificates(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(new / "server.crt", new / "server.key")
    authorities = iter((folder / "ca.crt").read_text() for folder in (old, new))
    with HTTPServer(("127.0.0.1", 0), Answering) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

        class Identity:
            def endpoint(self):
                return f"https://127.0.0.1:{server.server_port}", next(authorities)

            def token(self, *, renew=False):
                return "token"

        try:
            assert Api(TokenConnection(Identity())).send("GET", "/version").status == 204
        finally:
            server.shutdown()
