"""Stands in for vLLM's metrics page. The server finishes ten requests a second, of which nine take less than 0.3 s."""

import time
from http.server import BaseHTTPRequestHandler, HTTPServer

STARTED = time.monotonic()


class Metrics(BaseHTTPRequestHandler):
    """Answers every request with the metrics."""

    def do_GET(self) -> None:
        seconds = int(time.monotonic() - STARTED)
        lines = [
            f"vllm:request_success_total {10 * seconds}",
            f"vllm:generation_tokens_total {1_000 * seconds}",
            f'vllm:e2e_request_latency_seconds_bucket{{le="0.3"}} {9 * seconds}',
            f'vllm:e2e_request_latency_seconds_bucket{{le="+Inf"}} {10 * seconds}',
        ]
        body = "".join(f"{line}\n" for line in lines).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8000), Metrics).serve_forever()
