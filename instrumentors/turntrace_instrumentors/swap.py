"""Decides where a call goes once an edit has changed its model."""

import os
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from turntrace_core.wire import Origin
from turntrace_instrumentors.litellm import models
from turntrace_instrumentors.litellm.models import THROUGH_LITELLM, SwapError

if TYPE_CHECKING:
    from turntrace_instrumentors.clients import Sending

_PREFIXED = re.compile(r"([a-z][a-z0-9_-]*)/(.+)")
_GATEWAYS = ("openrouter", "together", "fireworks", "groq")
_OFFLINE = "LITELLM_OFFLINE_MODE"
_QUIET_IMPORT = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", _OFFLINE: "true", "LITELLM_MODE": "PRODUCTION"}


def local_name(model: str, before: object, origin: Origin) -> str | None:
    """The name to send to the app's own server, or None if `model` may be another provider's.

    A gateway's own names hold a slash, so an app that uses one stays there unless the name says `litellm/`.
    """
    if model.startswith(THROUGH_LITELLM):
        return None
    named = _PREFIXED.fullmatch(model)
    if named is None or origin.provider in _GATEWAYS or "/" in str(before):
        return model
    return named[2] if models.origin(named[1], None).provider == origin.provider else None


def _import_litellm() -> None:
    """The app did not ask for litellm, so it must not fetch prices, load a `.env` file or print."""
    is_ours = "litellm" not in sys.modules
    added = {name: value for name, value in _QUIET_IMPORT.items() if is_ours and name not in os.environ}
    os.environ.update(added)
    try:
        litellm = import_module("litellm")
    finally:
        for name in added:
            os.environ.pop(name, None)
    if is_ours:
        vars(litellm)["suppress_debug_info"] = True
    if _OFFLINE in added:
        # It also fetches lists and tokenizers during calls. The variable cannot stay: the app's children would get it.
        for name, module in list(sys.modules.items()):
            if name.startswith("litellm.") and "is_offline_mode" in getattr(module, "__dict__", ()):
                vars(module)["is_offline_mode"] = lambda: True


def route(sending: "Sending", is_async: bool) -> None:
    """Point `sending` at the model that its body now names."""
    model = sending.body.get("model")
    if not isinstance(model, str):
        return
    name = local_name(model, sending.given.get("model"), sending.adapter.origin(sending.client))
    if name is not None:
        _rename(sending, name)
        return
    is_forced, model = model.startswith(THROUGH_LITELLM), model.removeprefix(THROUGH_LITELLM)
    is_installed = find_spec("litellm") is not None
    if is_installed:
        _import_litellm()
        if models.split(model)[0] is None:
            if is_forced:
                raise SwapError(
                    f"cannot swap to {model!r}: it does not start with one of litellm's providers"
                )
            return
    if sending.api.name != "chat":
        raise SwapError(
            f"cannot swap to {model!r}: only OpenAI Chat Completions calls can go to another provider,"
            f" and this call uses the {sending.api.name} API. A name with no provider stays with the app's own."
        )
    if not is_installed:
        raise SwapError(
            f"cannot swap to {model!r}: calling another provider needs litellm. Install `turntrace[litellm]`."
            f" If this is a model of the app's own server, write it as 'openai/{model}'."
        )
    from turntrace_instrumentors import swap_bridge

    _rename(sending, models.split(model)[1])
    swap_bridge.connect(sending, model, is_async)


def _rename(sending: "Sending", name: str) -> None:
    if name != sending.body["model"]:
        sending.use(sending.body | {"model": name})
