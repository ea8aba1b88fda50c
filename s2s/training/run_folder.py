"""Manages the model folder during training: locks it, saves and restores training states, and prunes old files.

A checkpoint writes its weights, params.best and metrics, then the training state, and prunes last.
Writing the state commits the checkpoint: on resume, whatever is newer than the state is undone.
"""

import contextlib
import copy
import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
from torch import Tensor

from s2s import checkpoint
from s2s.checkpoint import params_path, saved_checkpoints
from s2s.config.options import require
from s2s.config.training import CheckpointConfig
from s2s.errors import InputError, WriteError
from s2s.files.names import OF_A_MODEL, OF_TRAINING
from s2s.files.storage import (
    PARTIAL,
    DamagedFileError,
    make_folder,
    read_tensors,
    remove_file,
    remove_folder,
    write_file,
    write_tensors,
)
from s2s.training.progress import Progress

logger = logging.getLogger("s2s.training")

STATE_VERSION = 1
_LOCK = ".lock"

Sections = Mapping[str, Mapping[str, Tensor]]  # "weights", "optimizer", and maybe "average" and "loss_scale"


class RunFolder:
    def __init__(self, path: Path, curves: Path | None = None) -> None:
        self.path, self.states, self.curves = path, path / "training_state", curves or path / "tensorboard"
        self.members, self.plan_v1 = self.states / "members", self.states / "plan.json"  # of an ensemble's run
        self.previous: Progress | None = None  # a copy of what the newest state file holds

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder against other trainers. The system releases the lock however the process ends."""
        require(self.path.is_dir() or not self.path.exists(), f"--output {self.path} is a file", "name a folder")
        existed = self.path.exists()
        make_folder(self.path)
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"another trainer is using {self.path}", "wait for it, or choose another --output"
            ) from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and not (self.path / _LOCK).exists():
                raise WriteError(self.path, error) from None
            logger.warning("%s cannot be locked (%s): start only one trainer on it", self.path, error)
        try:
            yield
        finally:
            lock.release()
            if not checkpoint.is_s2s_folder(self.path):  # a refused command leaves no trace
                with contextlib.suppress(OSError):
                    (self.path / _LOCK).unlink(missing_ok=True)
                    if not existed:
                        self.path.rmdir()

    def _state_numbers(self) -> list[int]:
        matches = (re.fullmatch(r"state\.([0-9]+)", path.name) for path in self.states.glob("state.*"))
        return sorted(int(match[1]) for match in matches if match)

    def _state_path(self, number: int) -> Path:
        return self.states / f"state.{number:05d}"

    def has_states(self) -> bool:
        return bool(self._state_numbers())

    def can_resume(self, overwrite: bool) -> bool:
        """Returns whether there is a run to resume. If not, it checks that starting one destroys nothing."""
        names = sorted(path.name for path in self.path.glob("*") if not path.name.startswith("."))
        if not checkpoint.is_model_folder(self.path):
            require(
                not (overwrite and names),
                f"--overwrite-output: {self.path} is not a model folder, so it is left alone",
                "choose another --output",
            )
            clashes = [name for name in names if OF_TRAINING.fullmatch(name)]
            require(
                not clashes,
                f"--output {self.path} is not a whole model folder, and training would overwrite its "
                f"{', '.join(clashes[:3])}",
                f"choose another --output, or restore its {checkpoint.CONFIG}",
            )
            return False
        # A run that never got past its initial state has nothing to keep, so any flag may change.
        states = self._state_numbers()
        trained = checkpoint.BEST in names or any(saved_checkpoints(self.path)) or any(states)
        trained = trained or self.members.exists()
        if overwrite or (checkpoint.is_s2s_folder(self.path) and not trained):
            return False
        require(
            states or self.plan_v1.exists(),
            f"{self.path} holds a model but no s2s training state",
            f"go on from it with --params {params_path(self.path)} and a new --output",
        )
        return True

    def erase(self) -> None:
        """Deletes the model's files: the state first and the config last, so that an interrupted call can be redone."""
        paths = [p for p in self.path.iterdir() if OF_A_MODEL.fullmatch(p.name)]
        last = {checkpoint.CONFIG: 2, "config": 2, "version": 2, self.states.name: 0}
        for path in sorted(paths, key=lambda path: last.get(path.name, 1)):
            remove_folder(path)

    def read_state(self, number: int) -> tuple[Sections, Progress]:
        path = self._state_path(number)
        tensors, note = read_tensors(path)
        sections: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            section, _, name = key.partition("/")
            sections.setdefault(section, {})[name] = tensor
        try:
            version = note["version"]
            if version <= STATE_VERSION:
                return sections, Progress.from_plain(note["progress"] | {"defaults": note.get("defaults", {})})
        except (KeyError, TypeError):
            raise DamagedFileError(path, "it is not a training state") from None
        raise InputError(f"{path} has format version {version}, from a later s2s", "upgrade s2s")

    def latest_state(self) -> tuple[Sections, Progress]:
        for number in reversed(self._state_numbers()):
            try:
                tensors, progress = self.read_state(number)
            except DamagedFileError as error:
                logger.warning("%s; falling back to the state before it", error.problem)
                continue
            self.previous = copy.deepcopy(progress)
            return tensors, progress
        raise InputError(
            f"every training state in {self.states} is damaged",
            f"go on from the weights with --params {params_path(self.path)} and a new --output",
        )

    def save_state(self, sections: Sections, progress: Progress) -> None:
        """Saves a state and deletes older ones, except the previous one and the best states that both roll back to."""
        progress.state_number = self.previous.state_number + 1 if self.previous else 0
        if progress.best != (self.previous.best if self.previous else 0):
            progress.best_state = progress.state_number
        make_folder(self.states)
        tensors = {f"{section}/{name}": tensor for section, part in sections.items() for name, tensor in part.items()}
        plain = dataclasses.asdict(progress)
        # The defaults are stored apart, so that the stored progress keeps the fields of format version 1.
        note = {"version": STATE_VERSION, "defaults": plain.pop("defaults"), "progress": plain}
        write_tensors(self._state_path(progress.state_number), tensors, note)
        kept = {number for p in (progress, self.previous) if p for number in (p.state_number, p.best_state)}
        self.previous = copy.deepcopy(progress)
        for number in set(self._state_numbers()) - kept:
            remove_file(self._state_path(number))

    def keep_only_the_latest(self) -> None:
        """Deletes the earlier states and the numbered checkpoints of a member that has stopped at its best one."""
        for path in [*map(self._state_path, self._state_numbers()[:-1]), *self.path.glob("params.0*")]:
            remove_file(path)

    def best_state(self, progress: Progress) -> Sections:
        """Reads the state of the best scheduled checkpoint, or only its weights if that state is damaged."""
        try:
            return self.read_state(progress.best_state)[0]
        except InputError as error:
            logger.warning("%s; using the checkpoint's weights alone", error.problem)
            return {"weights": checkpoint.read_weights(params_path(self.path, progress.best))}

    def write_metrics(self, progress: Progress) -> None:
        path, content = self.path / checkpoint.METRICS, checkpoint.format_metrics(progress.rows)
        with contextlib.suppress(OSError):
            if (path.read_bytes() if path.exists() else b"") == content:
                return
        write_file(path, content)

    def republish(self, progress: Progress) -> None:
        """Writes params.best again, from the checkpoint that `progress` says it holds."""
        if progress.published == progress.best:
            state = self.best_state(progress)
            weights = state.get("average") or state["weights"]
        else:
            weights = checkpoint.read_weights(params_path(self.path, progress.published))
        write_tensors(params_path(self.path), weights)

    def recover(self, progress: Progress) -> None:
        """Undoes what an interrupted checkpoint left. A params.best that the user put there stays."""
        newer = [number for number in saved_checkpoints(self.path) if number > progress.checkpoint]
        if progress.published:
            try:
                checkpoint.read_weights(params_path(self.path))
                stale = bool(newer)
            except InputError as error:
                logger.warning("%s; writing it again from checkpoint %d", error.problem, progress.published)
                stale = True
            if stale:
                if not params_path(self.path, progress.published).exists() and progress.best:
                    progress.published = progress.best
                self.republish(progress)
        self.write_metrics(progress)
        leftovers = [path for folder in (self.path, self.states) for path in folder.glob(f".*{PARTIAL}")]
        leftovers += [self._state_path(number) for number in self._state_numbers() if number > progress.state_number]
        for path in (*leftovers, *(params_path(self.path, number) for number in newer)):
            remove_file(path)

    def prune(self, progress: Progress, config: CheckpointConfig) -> None:
        count, key = config.keep_last_params, f"{config.optimized_metric}-val"
        if count <= 0:
            return
        values = {number: row[key] for number, row in enumerate(progress.rows, 1) if not row["diverged"]}
        kept = {*list(values)[-count:], *checkpoint.ranked(values, config.optimized_metric)[:count]}
        kept |= {progress.best, progress.published} - {0}
        if config.keep_initializations or len(values) < count:
            kept.add(0)
        linked = params_path(self.path).resolve()  # the user may have pointed params.best at a checkpoint
        for path in (params_path(self.path, number) for number in set(saved_checkpoints(self.path)) - kept):
            if path.resolve() != linked:
                remove_file(path)
