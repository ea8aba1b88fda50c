"""Serve a model over HTTP: POST /translate, GET /health, and a page at / to try it on."""

import gc
import importlib.util
import logging
import socket
import sys
from collections.abc import Sequence
from typing import Any

from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.config.commands import ServeConfig
from s2s.config.options import require
from s2s.errors import InputError

logger = logging.getLogger("s2s.serve")

GRACE = 3  # seconds in which requests may still be answered, after SIGTERM or Ctrl-C


def _listen(config: ServeConfig) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        listener = socket.create_server((config.host, config.port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot listen on {config.host}:{config.port} ({reason})", "change --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    return listener


def _serve(given: dict[str, Any]) -> None:
    config = ServeConfig.build(given)
    require(
        all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))),
        "the server needs fastapi and uvicorn",
        "install them, or s2s's `serve` extra",
    )
    import_torch()

    import uvicorn

    from s2s.backends.device import claim_process
    from s2s.inference.loading import load_ensemble
    from s2s.serve.app import create_app

    claim_process(config.device)
    ensemble = load_ensemble(config.ensemble.models, config.ensemble.checkpoints, config.device)
    require(
        not ensemble.codec.vector_size,
        f"{config.ensemble.models[0]} reads arrays of feature vectors (--source-root), and the server takes only text",
        "use s2s.translate or the Python API",
    )
    app = create_app(ensemble, config)
    with _listen(config) as listener:
        host, port = listener.getsockname()[:2]
        logger.info("Listening on http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        gc.freeze()  # or the collector would halt all requests to walk through the framework and the model
        settings = uvicorn.Config(
            app, log_level="warning", access_log=False, ws="none", proxy_headers=False, timeout_graceful_shutdown=GRACE
        )
        uvicorn.Server(settings).run([listener])


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("serve", __doc__, ServeConfig, _serve, argv)


if __name__ == "__main__":
    sys.exit(main())
