"""The `carom` command."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from carom.cli.signals import GO_ON, STOPPED, Stopped, stopping_on_signals
from carom.errors import InputError, os_message

COMMANDS = {
    "fit": "Make the best model for a new site from labelled images, and say what to expect there",
    "adapt": "Fit a model to a new site, from its unlabelled images or a few labelled ones",
    "evaluate": "Score a model on labelled images, by class and domain, and show its mistakes",
    "train": "Train a method, such as ERM or BOA, on the source domains, and score the held-out domain",
    "analyze": "Measure and draw how the subspace and the trajectory lie to the held-out domain",
    "transfer": "Mix trained prompts for a new task (HGPrompt), and tune from the mix",
    "report": "Make tables of finished runs, under each selection rule",
    "dashboard": "Create a W&B workspace for runs and analyses",
    "theory": "Say what a random subspace would capture of a gradient",
    "export": "Write a run's selected model to one file, or a model as ONNX or for timm",
    "predict": "Label images with a model",
    "data": "Check a dataset, or download a benchmark",
    "cache": "List or clear the store of frozen work",
}
_RESUMING = ("train", "analyze", "transfer")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, and returns the exit status."""
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or [""]
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        # Imported here, since it takes longer than the rest of this module's imports together.
        from importlib.metadata import version

        print(f"carom {version('carom')}")
        return 0
    if command not in COMMANDS:
        if command:
            print(f"error: there is no command {command!r}.\n", file=sys.stderr)
        print(_usage(), file=sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file's name need not be text that the terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    resumes = command in _RESUMING or (command, *rest[:1]) == ("data", "download")
    message = GO_ON if resumes else STOPPED
    try:
        with stopping_on_signals(message):
            import_module(f"carom.cli.{command}").main(rest)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"error: {os_message(error)}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print(stop.message or message, file=sys.stderr)
        return stop.exit_status
    return 0


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    more = "`carom COMMAND --help` says more, and `carom --version` names the release."
    return f"usage: carom COMMAND [ARGUMENTS]\n\n{commands}\n\n{more}"
