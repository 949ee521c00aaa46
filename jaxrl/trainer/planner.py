"""Takes a request to a run that is ready to train. `Trainer` and the command line both start their runs here."""

import contextlib
import os
from collections.abc import Iterator

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.loop import hosts
from jaxrl.storage.folder import RunFolder, destination
from jaxrl.trainer import automatic, measuring, resuming, stored_config
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.measuring import DeviceChoice
from jaxrl.trainer.plan import Plan
from jaxrl.trainer.run import Run


class Planner:
    """Keeps the plan for a request, and makes it again when a resumed folder or a faster device changes settings."""

    def __init__(self, request: Request, objects: UserObjects, resumed: RunFolder | None) -> None:
        self._request, self._objects = request, objects
        self._planned: Request | None = None
        self._devices_timed = False
        self.device_choice: DeviceChoice | None = None
        """The timings that chose the device, if an accelerator was timed against the CPU."""
        self._make_plan(resumed)

    @contextlib.contextmanager
    def prepared(self, out: str | os.PathLike[str] | None) -> Iterator[Run]:
        """Yields a run that has passed its checks and has its device. A resumed folder is locked meanwhile."""
        folder = destination(self._request, out)
        resumed = folder if folder and self._request.get("resume") and folder.holds_run else None
        with resumed.locked() if resumed and hosts.leading() else contextlib.nullcontext():
            self._make_plan(resumed)
            self._choose_device(resumed)
            if folder:
                stored_config.check_storable(self.plan)
            yield Run(self.plan, folder, bool(resumed))

    def _choose_device(self, resumed: RunFolder | None) -> None:
        """Runs the platform check. With `device=auto`, it then times a doubtful accelerator against the CPU, once."""
        request, findings = self.plan.request, self.plan.findings
        doubts = [measuring.doubt(population, findings) for population in self.plan.populations]
        free = request.get("device") == "auto" and request.get("num_devices") < 2 and jax.process_count() == 1
        if self._devices_timed or request.get("debug") or not (free and doubts[0] and all(doubts)):
            return
        if resumed and "device" not in automatic.stored_settings(request):
            return  # On a resume, only a stored choice that no longer holds is timed again.
        self._devices_timed = True
        on_cpu = self._request.overridden({"device": "cpu"})
        try:
            cpu = measuring.pace(Plan(resuming.request(on_cpu, resumed), self._objects).populations[0])
        except ConfigError:  # The run does not fit there, or JAX_PLATFORMS leaves the CPU out.
            return
        accelerator = measuring.pace(self.plan.populations[0])
        if accelerator.seconds <= cpu.seconds:
            self.device_choice = DeviceChoice(doubts[0], accelerator, cpu)
            return
        self.device_choice, self._request = DeviceChoice(doubts[0], cpu, accelerator), on_cpu
        self._make_plan(resumed)
        self.plan.findings = findings
        self.plan.automatic.add("device")

    def _make_plan(self, resumed: RunFolder | None) -> None:
        request = resuming.request(self._request, resumed)
        if request is not self._planned and repr(request) != repr(self._planned):
            self.plan, self._planned = Plan(request, self._objects), request
