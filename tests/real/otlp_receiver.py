"""Receives OTLP on loopback, demands a client certificate, and logs each gauge's points."""

import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as service
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)


def log(push: ExportMetricsServiceRequest) -> None:
    for metric in push.resource_metrics[0].scope_metrics[0].metrics:
        for point in metric.gauge.data_points:
            tenant = "".join(
                attribute.value.string_value for attribute in point.attributes if attribute.key == "tenant"
            )
            print(metric.name, tenant, point.as_double, file=sys.stderr, flush=True)


class HttpReceiver(BaseHTTPRequestHandler):
    """Receives metrics as protobuf over HTTP."""

    def do_POST(self) -> None:
        log(ExportMetricsServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class GrpcReceiver(service.MetricsServiceServicer):
    """Receives metrics over gRPC."""

    def Export(self, request: ExportMetricsServiceRequest, context: object) -> ExportMetricsServiceResponse:
        log(request)
        return ExportMetricsServiceResponse()


def announce(port: int) -> None:
    print(f"listening on http://127.0.0.1:{port}", file=sys.stderr, flush=True)


def serve_http() -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    tls.load_cert_chain("server.pem", "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    server = HTTPServer(("127.0.0.1", 0), HttpReceiver)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    announce(server.server_port)
    server.serve_forever()


def serve_grpc() -> None:
    key, certificate, authority = (Path(name).read_bytes() for name in ("server.key", "server.pem", "ca.pem"))
    server = grpc.server(ThreadPoolExecutor(1))
    service.add_MetricsServiceServicer_to_server(GrpcReceiver(), server)  # type: ignore[no-untyped-call]
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)], authority, True))
    server.start()
    announce(port)
    server.wait_for_termination()


if __name__ == "__main__":
    if sys.argv[1] == "grpc":
        serve_grpc()
    else:
        serve_http()
