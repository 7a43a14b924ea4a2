"""Keeping a child process from outliving the command that started it."""

import os
import threading
import time


def end_with(parent: int) -> None:
    """Ends this process once its parent is gone. Otherwise it would go on writing to a killed run."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
