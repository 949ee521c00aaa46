"""Takes a request to a run that is ready to train. `Trainer` and the command line both start their runs here."""

import contextlib
import os
from collections.abc import Iterator

import jax

from jaxrl.config.request import Request
from jaxrl.loop import hosts
from jaxrl.storage.folder import RunFolder, destination
from jaxrl.trainer import device_race, idle, inheritance, placement, resuming, stored_config, warm_up
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.device_race import DeviceChoice, Settings
from jaxrl.trainer.plan import Plan, Population
from jaxrl.trainer.run import Run


class Launcher:
    """Keeps the plan for a request, and makes it again when a resumed folder or a faster device changes settings."""

    def __init__(self, request: Request, objects: UserObjects, resumed: RunFolder | None) -> None:
        self._request, self._objects = inheritance.with_fitting_settings(request), objects
        self._planned: Request | None = None
        self._devices_timed = False
        self.device_choice: DeviceChoice | None = None
        """The timings that chose the device or the physics, if there were any."""
        self._make_plan(resumed)
        if not request.get("resume"):  # A resume may repeat whatever its folder holds.
            idle.check(self.plan, request)

    @contextlib.contextmanager
    def prepared(self, out: str | os.PathLike[str] | None) -> Iterator[Run]:
        """Yields a run that has passed its checks and has its device. A resumed folder is locked meanwhile."""
        folder = destination(self._request, out)
        resumed = folder if folder and self._request.get("resume") and folder.holds_run else None
        with resumed.locked() if resumed and hosts.leading() else contextlib.nullcontext():
            self._make_plan(resumed)
            if self._request.get("resume") and not resumed:
                idle.check(self.plan, self._request)
            lengths = [(member.algo, one.total_steps) for one in self.plan.populations for member in one.members]
            if self.plan.request.gave(warm_up.KEY) and not (resumed or self._request.get("init_from")):
                warm_up.check(lengths)
            if self.plan.request.gave(warm_up.TARGET_KEY) and not (resumed or self._request.get("debug")):
                warm_up.check_target(lengths)
            if not folder:
                idle.warn_without_folder(self._request)
            self.choose_device(resumed)
            if folder:
                stored_config.check_storable(self.plan)
            run = Run(self.plan, folder, bool(resumed))
            if resumed:
                idle.check_resume(self.plan, run.changes, run.has_begun, run.is_finished)
            else:
                idle.check_by_tracing(self.plan)
            yield run

    def choose_device(self, resumed: RunFolder | None = None) -> None:
        """Runs the platform check. It then times what `auto` leaves open and no rule can settle, once."""
        plan, request, findings = self.plan, self.plan.request, self.plan.findings
        if self._devices_timed or jax.process_count() > 1:
            return
        # On a resume, only a stored choice that no longer holds is timed again.
        is_open = {key for key in ("device", "physics") if request.get(key) == "auto"}
        is_open &= placement.stored_auto_settings(request) if resumed else is_open

        def planned(settings: Settings) -> Population:
            other = resuming.request(self._request.overridden(settings), resumed)
            return (Plan(other, self._objects) if settings else plan).populations[0]

        settings, self.device_choice = device_race.choose(plan, is_open, planned)
        self._devices_timed = bool(settings or self.device_choice)
        if settings:
            self._request = self._request.overridden(settings)
            self._make_plan(resumed)
            self.plan.findings = findings
            self.plan.automatic.update(settings)

    def _make_plan(self, resumed: RunFolder | None) -> None:
        request = resuming.request(self._request, resumed)
        if request is not self._planned and repr(request) != repr(self._planned):
            self.plan, self._planned = Plan(request, self._objects), request
