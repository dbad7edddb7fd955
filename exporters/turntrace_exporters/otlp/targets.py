"""Where each signal goes over OTLP, by the standard `OTEL_EXPORTER_OTLP_*` variables."""

import os
import re
import socket
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from turntrace_core.guard import warn_once

Signal = Literal["traces", "metrics", "logs"]

GRPC, HTTP = "grpc", "http/protobuf"
GRPC_PORT, HTTP_PORT = 4317, 4318

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SIGNAL_PATH = re.compile(r"(/v1/(traces|metrics|logs))?/*$")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy")


class Target(Struct, frozen=True):
    signal: Signal
    protocol: str
    url: str

    def __str__(self) -> str:
        """For messages: the user and query parts of a URL may hold credentials."""
        parts = urlsplit(self.url)
        shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
        return f"{shown} ({'gRPC' if self.protocol == GRPC else 'HTTP'})"

    def is_down(self) -> bool:
        """Whether it is certain that nothing listens there. The stock exporters need 8 s to give up."""
        parts = urlsplit(self.url)
        proxied = parts.hostname not in _LOOPBACK and any(name.lower() in _PROXIES for name in os.environ)
        if proxied or parts.scheme not in ("http", "https"):
            return False
        port = parts.port or (443 if parts.scheme == "https" or self.protocol == GRPC else 80)
        try:
            socket.create_connection((parts.hostname, port), timeout=3, all_errors=True).close()
        except ExceptionGroup as errors:
            return errors.subgroup(ConnectionRefusedError) is not None
        except OSError:
            pass
        return False


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _setting(signal: Signal, option: str) -> tuple[str, str]:
    """The variable that decides `option`, and its value."""
    own, shared = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}", f"OTEL_EXPORTER_OTLP_{option}"
    name = own if variable(own) else shared
    return name, variable(name)


def is_named(signal: Signal) -> bool:
    return bool(_setting(signal, "ENDPOINT")[1])


def exporters(signal: Signal, by_default: bool) -> dict[str, str | None]:
    """The exporters that are on. `otlp` stands for all names of ours, and maps to the protocol that one implies."""
    ours = {"otlp": None, "turntrace_otlp": None, "otlp_proto_grpc": GRPC, "otlp_proto_http": HTTP}
    listed = variable(f"OTEL_{signal.upper()}_EXPORTER") or ("otlp" if by_default else "")
    if variable("OTEL_SDK_DISABLED").lower() == "true":
        return {}
    names = [name for each in listed.split(",") if (name := each.strip()).lower() not in ("", "none")]
    return {("otlp" if name.lower() in ours else name): ours.get(name.lower()) for name in names}


def _named_protocol(signal: Signal) -> str | None:
    name, value = _setting(signal, "PROTOCOL")
    if value.lower() in (GRPC, HTTP):
        return value.lower()
    if value:
        warn_once((name, value), f"{name}={value!r} is ignored: it must be one of {GRPC}, {HTTP}")
    return None


def _with_scheme(endpoint: str, signal: Signal) -> str:
    if "://" in endpoint or endpoint.startswith("unix:"):
        return endpoint
    plain = (
        urlsplit(f"//{endpoint}").hostname in _LOOPBACK or _setting(signal, "INSECURE")[1].lower() == "true"
    )
    return f"{'http' if plain else 'https'}://{endpoint}"


def resolve(signal: Signal, endpoint: str | None = None, protocol: str | None = None) -> Target:
    """gRPC for port 4317 and else HTTP, unless the protocol is named. `endpoint` is a base URL."""
    name, given = ("the endpoint", endpoint.strip()) if endpoint else _setting(signal, "ENDPOINT")
    protocol = protocol or _named_protocol(signal)
    try:
        url = _with_scheme(given or f"localhost:{GRPC_PORT if protocol == GRPC else HTTP_PORT}", signal)
        parts = urlsplit(url)
        port = parts.port
        protocol = protocol or (GRPC if port == GRPC_PORT or parts.scheme in ("unix", "grpcs") else HTTP)
        valid = bool(parts.hostname) if parts.scheme in ("http", "https") else protocol == GRPC
    except ValueError:
        valid = False
    if not valid or protocol is None:
        raise ValueError(f"{name} must be a URL such as http://localhost:{HTTP_PORT}")
    if protocol == HTTP and not (signal.upper() in name and parts.path):
        url = parts._replace(path=f"{_SIGNAL_PATH.sub('', parts.path, 1)}/v1/{signal}").geturl()
    return Target(signal, protocol, url)
