"""Lets a run that starts from a stored policy have the env that this policy was trained in."""

import dataclasses

from jaxrl.config import former, sweeps
from jaxrl.config.request import Request
from jaxrl.storage.folder import RunFolder


def inherited(request: Request) -> Request:
    """Returns the request with the settings of `former` that its `init_from` has, if that was a run of the same env."""
    if not request.get("init_from") or not (folder := RunFolder(request.get("init_from"))).holds_run:
        return request
    stored = folder.request()
    if request.env not in sweeps.candidates(stored.values, "env") and request.env != stored.env:
        return request
    return dataclasses.replace(request, values=former.among(stored.values) | request.values)
