"""`carom train` in a process that signals itself at a chosen Python call, wherever that falls."""

import multiprocessing
import os
import signal
import sys
from collections import Counter

from carom.cli.main import main

# A stage begins at the first call of its function.
STAGES = {
    "start": "read_splits",
    "tuning": "TuningModule.on_train_start",
    "basis": "BilliardModule.run",
    "billiard": "BilliardModule.on_train_start",
    "saving": "save_selected",
}


def _run(folder, arguments, moment, number, pipe):
    os.chdir(folder)
    os.environ["CAROM_CACHE"] = "cache"
    # A group of its own, since a terminal and a scheduler signal the whole group.
    os.setsid()
    calls, coming, stage = Counter(), {function: name for name, function in STAGES.items()}, None

    def count(frame, _event, _argument):
        nonlocal stage
        stage = coming.pop(frame.f_code.co_qualname, stage)
        calls[stage] += 1
        if (stage, calls[stage]) == moment:
            sys.settrace(None)
            os.killpg(0, number)

    sys.settrace(count)
    code = main(["train", *arguments])
    sys.settrace(None)
    pipe.send(dict(calls))
    sys.exit(code)


def run_until(folder, arguments, moment=None, number=signal.SIGKILL):
    """Returns the exit status, and how many calls each stage made if the process lived to say."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["carom.cli.train", "carom.api.run", "torch._dynamo"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(folder, arguments, moment, number, theirs))
    process.start()
    try:
        process.join(200)
        return process.exitcode, ours.recv() if ours.poll() else None
    finally:
        process.kill()
