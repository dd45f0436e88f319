#!/usr/bin/python3
"""Serve the bandit to Dunlin nodes as a policy plug-in."""

import argparse
import ipaddress
import signal
import socket
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Optional

from api import grpc, pb
from bandit import Bandit

NAME = "python-bandit"
# Each connected node holds a thread.
MAX_SESSIONS = 256
MAX_NODES = 1024


class Node:
    """What is kept for one node. The lock guards the rest."""

    def __init__(self, node_id: str) -> None:
        self.lock = threading.Lock()
        self.bandit = Bandit(seed=node_id)
        self.run_id = 0


class Service:
    """The RPCs of dunlin.learner.v1.PolicyService."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._nodes: OrderedDict[str, Node] = OrderedDict()

    def _find(self, node_id: str) -> Optional[Node]:
        with self._lock:
            return self._nodes.get(node_id)

    def _keep(self, node_id: str, fresh: Node) -> Node:
        """Return the node with this ID, which is fresh if there was none."""
        with self._lock:
            node = self._nodes.setdefault(node_id, fresh)
            self._nodes.move_to_end(node_id)
            if len(self._nodes) > MAX_NODES:
                self._nodes.popitem(last=False)
            return node

    def session(self, batches: Iterator[pb.SessionRequest],
                context: grpc.ServicerContext) -> Iterator[pb.SessionResponse]:
        """Welcome a node, then answer each batch that holds requests."""
        hello = next(batches, pb.SessionRequest()).hello
        if not hello.node_id:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT,
                          "the first message must hold a hello")
        node = self._keep(hello.node_id, Node(hello.node_id))
        with node.lock:
            if node.run_id != hello.run_id:
                node.run_id = hello.run_id
                node.bandit.forget_open()
        try:
            yield pb.SessionResponse(welcome=pb.Welcome(name=NAME))
            for batch in batches:
                choices = []
                with node.lock:
                    for event in batch.events:
                        if event.HasField("request"):
                            choices.append(node.bandit.decide(event.request))
                        elif event.HasField("outcome"):
                            node.bandit.learn(event.outcome)
                if choices:
                    yield pb.SessionResponse(choices=choices)
        finally:
            if hello.throwaway:
                with self._lock:
                    self._nodes.pop(hello.node_id, None)

    def export_state(self, request: pb.ExportRequest,
                     context: grpc.ServicerContext) -> pb.ExportResponse:
        """Return what has been learned for a node."""
        node = self._find(request.node_id)
        if node is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "unknown node")
            return pb.ExportResponse()
        with node.lock:
            return pb.ExportResponse(state=node.bandit.dump())

    def import_state(self, request: pb.ImportRequest,
                     context: grpc.ServicerContext) -> pb.ImportResponse:
        """Replace what has been learned for a node."""
        node = self._find(request.node_id) or Node(request.node_id)
        try:
            with node.lock:
                node.bandit.restore(request.state)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        self._keep(request.node_id, node)
        return pb.ImportResponse()

    def handler(self) -> grpc.GenericRpcHandler:
        """Bind the methods to the names and messages of the RPCs."""
        return grpc.method_handlers_generic_handler(
            "dunlin.learner.v1.PolicyService", {
                "Session": grpc.stream_stream_rpc_method_handler(
                    self.session, pb.SessionRequest.FromString,
                    pb.SessionResponse.SerializeToString),
                "Export": grpc.unary_unary_rpc_method_handler(
                    self.export_state, pb.ExportRequest.FromString,
                    pb.ExportResponse.SerializeToString),
                "Import": grpc.unary_unary_rpc_method_handler(
                    self.import_state, pb.ImportRequest.FromString,
                    pb.ImportResponse.SerializeToString),
            })


def local_address(address: str) -> str:
    """Accept only addresses that need no TLS, which this example lacks."""
    if address.startswith("unix:") and len(address) > len("unix:"):
        # gRPC would take the socket from a running server without a word.
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(address.removeprefix("unix:"))
            except OSError:
                return address
        raise argparse.ArgumentTypeError("another program listens there")
    host, _, port = address.rpartition(":")
    try:
        if 0 <= int(port) <= 65535 and (
                host == "localhost"
                or ipaddress.ip_address(host.strip("[]")).is_loopback):
            return address
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        "give a loopback address such as 127.0.0.1:7948, or unix:PATH")


def main() -> None:
    """Serve until SIGINT or SIGTERM."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", type=local_address,
                        default="127.0.0.1:7948",
                        help="loopback host:port, or unix:PATH")
    address = parser.parse_args().listen

    # Blocked before any thread starts, so that only sigwait sees them.
    stop = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop)
    # With SO_REUSEPORT a second copy would silently share the port.
    server = grpc.server(ThreadPoolExecutor(MAX_SESSIONS),
                         handlers=[Service().handler()],
                         options=[("grpc.so_reuseport", 0)],
                         maximum_concurrent_rpcs=MAX_SESSIONS)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        sys.exit(f"cannot listen on {address}; choose another with --listen")
    if not address.startswith("unix:"):
        address = f"{address.rpartition(':')[0]}:{port}"
    server.start()
    print(f"serving policy {NAME} on {address}", flush=True)
    signal.sigwait(stop)
    server.stop(grace=None).wait()


if __name__ == "__main__":
    main()
