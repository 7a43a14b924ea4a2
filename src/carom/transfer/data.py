"""A task's images as a transfer reads them. Tuning is never given the test split."""

import hashlib
import itertools
import json
from collections.abc import Generator, Sequence

import numpy as np

from carom.data.cache.pixels import PixelCache
from carom.data.findings import Findings
from carom.data.loaders import Batch, FixedBatches
from carom.data.names import counted
from carom.data.scan import scan
from carom.data.splits import Draw, Indices
from carom.engine.data import DataModule
from carom.engine.devices import Runtime
from carom.engine.settings import Schedule
from carom.errors import InputError
from carom.records.selection import Candidate, best
from carom.transfer.settings import Budget, TransferSettings
from carom.transfer.tasks.task import Task

VAL = "val"


class TaskData:
    """Some of a task's splits, with every image checked. `content` is a hash of their bytes and labels."""

    def __init__(
        self, task: Task, splits: Sequence[str], settings: TransferSettings, runtime: Runtime
    ) -> None:
        self.task, self.settings, self.runtime = task, settings, runtime
        self.name, self.classes = task.name, task.catalog.classes
        self.indices = {split: task.splits[split] for split in splits}
        used, cache = np.concatenate(list(self.indices.values())), settings.suite.cache
        findings = Findings(task.catalog, scan([(task.domain, used)], cache))
        if findings.unreadable:
            raise InputError(
                f"{findings.listing()}\nReplace them with good copies, or take them out of the task."
            )
        self.notes = findings.notes(task.name)
        self.digests = findings.scans[task.name].digests[used]
        labels = [[task.domain.labels[i] for i in own.tolist()] for own in self.indices.values()]
        # Images that are drawn on demand have no bytes.
        drawn = None if task.domain.files else [task.signature, used.tolist()]
        described = json.dumps([self.classes, labels, drawn]).encode()
        self.content = hashlib.sha256(described + self.digests.tobytes()).hexdigest()[:16]
        self._pixels = PixelCache(cache, settings.arch.image_size, findings.scans, settings.cache_gb * 1e9)
        self._unadmitted = [(task.domain, used)]

    def split(self, name: str) -> FixedBatches:
        return self.batches(self.indices[name], self.settings.hardware.micro_batch)

    def batches(self, indices: Indices, size: int) -> FixedBatches:
        # Only now, since measuring the cache takes a while, and most jobs read no source's images.
        self._pixels.admit(self._unadmitted)
        self._unadmitted = []
        return FixedBatches([(self.task.domain, indices)], self._pixels, size, self.runtime.loading)

    def copies_in(self, test: "TaskData") -> list[str]:
        """A note, if the test split repeats some of these images."""
        count = int(np.isin(test.digests, self.digests).sum()) if self.task.domain.files else 0
        seen = f"The train and val splits of {self.name} hold exact copies of {counted(count, 'test image')}"
        return [f"{seen} of {test.name}, which may flatter its accuracy."] * (count > 0)


class TaskDataModule(DataModule):
    """Whole epochs without augmentation, as in VTAB. Each ends with a candidate."""

    domains = 1
    rules = (VAL,)

    def __init__(self, data: TaskData, budget: Budget) -> None:
        self.data, self.runtime = data, data.runtime
        steps = -(-len(data.indices["train"]) // budget.batch_size)
        self.schedule = Schedule(budget.epochs * steps, budget.batch_size, budget.lr, steps, None, None)
        self.out_splits = self.source_splits = {VAL: data.split(VAL)}
        self.held_out_in = {}

    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        first_epoch, done = divmod(first_step, self.schedule.eval_every)
        for epoch in itertools.count(first_epoch):
            batches = self.data.batches(
                self.data.indices["train"][self._order(epoch)], self.schedule.batch_size
            )
            yield from batches.starting_at(done if epoch == first_epoch else 0)

    def places(self, step: int) -> list[int]:
        """Where in the training split the images of a step's batch lie."""
        (epoch, number), size = divmod(step, self.schedule.eval_every), self.schedule.batch_size
        return list(self._order(epoch)[number * size : (number + 1) * size].tolist())

    def select(self, rule: str, candidates: Sequence[Candidate]) -> int:
        return best([candidate.out_accuracy[rule] for candidate in candidates])

    def _order(self, epoch: int) -> Indices:
        random = np.random.RandomState([self.data.settings.seed, 0, Draw.TRAINING_BATCH, epoch])
        return random.permutation(len(self.data.indices["train"]))
