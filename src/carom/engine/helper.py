"""A helper process of `crew`: the leader's run again, on another share of the data."""

import os
import pickle
import signal
import threading
import traceback
from pathlib import Path

from carom.errors import InputError


def main() -> None:
    # A scheduler signals every process of a job, and the leader must not be left in mid-exchange.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    to_leader = os.dup(1)
    os.dup2(2, 1)
    path = Path(os.fsdecode(os.read(0, 2**16)))
    threading.Thread(target=_end_with_leader, daemon=True).start()
    try:
        _follow(path, to_leader)
    except Exception as error:
        cause = (
            str(error)
            if isinstance(error, InputError)
            else f"A helper process failed. {traceback.format_exc()}"
        )
        os.write(to_leader, cause.encode(errors="replace")[-16000:])
        os._exit(1)
    # Its connections must outlast the leader's last exchange.
    _end_with_leader()


def _follow(path: Path, to_leader: int) -> None:
    from carom.api.run import build_model, open_data, train
    from carom.engine.crew import READY, meet
    from carom.engine.tracking import Tracker

    # The leader wrote it, in a folder that no other user can open.
    orders = pickle.loads(path.read_bytes())
    data = open_data(orders.settings, orders.devices, orders.ranks)
    data.plan_cache()
    model = build_model(orders.settings, data.catalog.classes).to(data.device)
    os.write(to_leader, READY)
    meet(orders)
    train(model, data, Tracker(None))


def _end_with_leader() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
