"""The arguments that an InferenceSession was made with."""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from opreg.extend import printable
from opreg.interop.onnx._engine.host.runtime import real_session

_logger = logging.getLogger("opreg")


class Request(NamedTuple):
    """A model, as its path or its bytes, and the rest of the constructor's arguments."""

    model: str | bytes
    options: Any
    providers: Any
    provider_options: Any
    keywords: Mapping[str, Any]

    @classmethod
    def of(cls, model: object, *rest: Any) -> "Request":
        if isinstance(model, os.PathLike):
            model = os.fsdecode(model)
        if not isinstance(model, str | bytes):
            raise TypeError(f"a model is a path or bytes, got {type(model).__name__}")
        return cls(model, *rest)

    def on(self, providers: Any, provider_options: Any) -> "Request":
        return self._replace(providers=providers, provider_options=provider_options)

    def on_runtime(self) -> Any:
        """Return ONNX Runtime's own session for these arguments."""
        arguments = self.model, self.options, self.providers, self.provider_options
        return real_session(*arguments, **self.keywords)

    def log_handover(self, what: str, reason: str) -> None:
        name = self.model if isinstance(self.model, str) else "a model"
        _logger.warning("%s", printable(f"{name}: {what} goes to ONNX Runtime, since {reason}"))
