"""Opens a run folder for reading."""

import functools
import os
from typing import Any

from jaxrl.algorithms.policy import Policy
from jaxrl.config import limits, sources, spelling, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal, settings_of
from jaxrl.config.request import Request
from jaxrl.config.settings import Trust, WrapperSettings, trusted_packages
from jaxrl.networks import own
from jaxrl.storage.checkpoint_files import Damaged
from jaxrl.storage.checkpoints import CheckpointFolder, checkpoint_folders
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.members import NoPolicy, TrainedMembers, check_checkpoint
from jaxrl.storage.trust import check_setting
from jaxrl.upgrades.checkpoints import kept_apart


class StoredRun:
    """A run folder, opened for the `last` or the `best` policy of each member that has reached a checkpoint."""

    def __init__(self, run: str | os.PathLike[str], checkpoint: str = "last", trust: Trust = None) -> None:
        self.trust = trusted_packages(trust)
        self.folder, self._checkpoint = RunFolder(run), check_checkpoint(checkpoint)
        self.folder.refuse_search()
        self._checkpoint_folders = checkpoint_folders(self.folder.path)
        first, self.members = self._checkpoint_folders[0], TrainedMembers()
        if name := kept_apart(first.path, checkpoint, has_others=bool(first.steps())):
            try:
                self.members.add(first.read(name))
            except Damaged:
                raise first.refusal(name) from None
        else:
            for found in filter(None, map(CheckpointFolder.latest, self._checkpoint_folders)):
                self.members.add(found)
        self._check_overrides()
        if not self.members.records:
            raise ConfigError(f"{self.folder} holds no policy: give the folder of a run that reached a checkpoint")

    def request(self, member: int) -> Request:
        """Returns one member's settings. Its checkpoint only picks among the values that config.yaml sweeps."""
        stored, chosen = self._request, {}
        for key, value in self.members.records[member].overrides.items():
            if not (swept := sweeps.candidates(stored.values, key)):
                raise self._stray(member, key)
            labelled = [one for one in swept if one == value or literal(spelling.plain(one)) == literal(value)]
            if not labelled and key in ("env", "algo"):
                raise self._stray(member, key)
            chosen[key] = labelled[0] if labelled else value
        return Request({}, trust=self.trust).over(stored, self.folder.path).choose(chosen)

    def wrappers(self, member: int) -> dict[str, Any]:
        """Returns the member's `env.frame_stack` and `env.action_repeat`, where they were set and not the env's own."""
        keys = sources.read(self.folder.path / "config.yaml").wrappers
        values = self.request(member).values if keys else {}
        declared = {key: settings_of(WrapperSettings)[key.removeprefix("env.")] for key in keys if key in values}
        return {key: setting.parse(key, values[key]) for key, setting in declared.items()}

    @functools.cached_property
    def _request(self) -> Request:
        return self.folder.request()

    def seed(self, member: int) -> int:
        """Returns the member's seed, which config.yaml has for a lone member."""
        is_sweep = sweeps.count(self._request.values) > 1 or sweeps.LISTED in self._request.values
        return self.members.records[member].seed if is_sweep else self._request.seeds[0]

    def _stray(self, member: int, key: str) -> ConfigError:
        return ConfigError(
            f"cannot open {self.folder}: a checkpoint gives member {member} a value of {key} that config.yaml does not"
            " sweep. Opening a run never runs code that it brings: copy the whole folder again"
        )

    def _check_overrides(self) -> None:
        for record in self.members.records.values():
            what = f"a member's `overrides` in {self.folder}"
            if not isinstance(record.overrides, dict):
                raise ConfigError(f"{what} are not settings: copy the whole folder again")
            limits.check_value(what, record.overrides)

    def has_policy(self, member: int) -> bool:
        record = self.members.records[member]
        return not record.diverged if self._checkpoint == "last" else record.best_step is not None

    def steps(self, member: int) -> int | None:
        """Returns for how many env steps the member's policy was trained."""
        record = self.members.records[member]
        return record.best_step if self._checkpoint == "best" else record.steps

    def score(self, member: int) -> float | None:
        """Returns what the run itself scored with this policy, if all its episodes were whole and scored as today."""
        record = self.members.records[member]
        if record.eval_nonfinite is None:
            return None
        if self._checkpoint == "last":
            return None if record.eval_nonfinite else record.eval_return
        return None if record.best_nonfinite else record.best_return

    def weights(self, member: int) -> Policy:
        """Returns the member's policy without importing anything, so a user's own network is only its import path."""
        try:
            return self.members.policy(self._checkpoint, member)
        except NoPolicy as error:
            raise ConfigError(f"{self.folder} holds no policy to open: {error}") from None

    def policy(self, member: int, network: Any = None) -> Policy:
        """Returns the member's policy, ready to call. A user's own network is imported unless it is given."""
        policy = self.weights(member)
        if network is None and not isinstance(policy.network, str):
            return policy
        if network is None:
            try:
                check_setting("algo.network", str(policy.network), self.folder.path, trusted=self.trust)
                network = own.resolve(policy.network)
            except ConfigError as error:
                fix = "open it with jaxrl.load(DIR, network=YOURS)"
                raise ConfigError(f"{self.folder} has a network of its own: {fix}. {error}") from None
        policy = policy.replace(network=own.resolve(network))
        if not policy.fits_network():
            raise ConfigError(
                f"the weights in {self.folder} do not fit {spelling.reference(policy.network)}: give the run's own"
            )
        return policy.with_network(policy.network)

    def checkpoint_folder(self, member: int) -> CheckpointFolder:
        return next(folder for folder in self._checkpoint_folders if member in folder.members)


def load(
    run: str | os.PathLike[str],
    checkpoint: str = "last",
    member: Any = None,
    *,
    network: Any = None,
    trust: Trust = None,
) -> Policy:
    """Returns a run's `last` or `best` policy. Call it with raw observations for deterministic actions.

    In a sweep it is that of `member`, by default the first seed of the best setting. `network` is the flax module
    of a run that had its own, where that cannot be imported. `trust` names installed packages whose functions the
    run may use.
    """
    stored = StoredRun(run, checkpoint, trust)
    return stored.policy(stored.members.choose(member), network)
