"""Starting or joining Ray so that it contacts no address but the cluster's own.

Ray's public options do not go that far. With the dashboard and usage reports off, it still starts
an API server that asks the cloud metadata addresses which provider it runs on, and it finds its
own address by routing towards a public DNS server. Both are turned off here by private name, so a
release of Ray that renames them stops with an error instead of reaching out.
"""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError

from interp.errors import InputError

LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, the second keeps Ray's processes on loopback on Linux too."""
CONNECT_SECONDS = 10


@contextmanager
def ray_session(address: str | None, workers: int) -> Iterator[None]:
    """A session that the caller already has is used as it is, and left running."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address:
                _join(address)
            else:
                _start_local(workers)
        yield


def _start_local(workers: int) -> None:
    with (
        patch.dict(os.environ, LOOPBACK_ONLY),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            address="local",
            num_cpus=workers,
            resources={"TPU": 0},  # a TPU that Ray detects is looked up at a metadata address
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _join(address: str) -> None:
    own_address = _own_address_towards(address)
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.services.node_ip_address_from_perspective", return_value=own_address),
    ):
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except AuthenticationError as error:
            raise InputError(
                f"Cannot join Ray at {address}, which wants its token. Run `ray get-auth-token "
                "--generate` before `ray start`, and have that ~/.ray/auth_token on every node."
            ) from error
        except ConnectionError as error:
            raise InputError(
                f"Cannot join Ray at {address}: {error}. "
                "Run this command on a node of the cluster, with the cluster's version of Ray."
            ) from error


def _own_address_towards(address: str) -> str:
    """This also fails at once where nothing listens, which Ray would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it is not HOST:PORT")
        with socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS) as connection:
            return str(connection.getsockname()[0])
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach Ray at {address}: {error}. Give --ray-address the head node's "
            "HOST:PORT, as `ray start --head` prints it."
        ) from error
