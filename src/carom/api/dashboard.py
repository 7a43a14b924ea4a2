"""Creating a W&B workspace for runs and analyses."""

from carom.errors import InputError, reason_of


def dashboard(
    project: str = "carom", *, entity: str | None = None, name: str = "carom", dry_run: bool = False
) -> str:
    """Saves the workspace as a new view of a W&B project, and returns its address.

    `entity` is by default the account's team. A dry run returns an outline of the panels instead, and
    needs no account or network.
    """
    # Imported here, since W&B is slow to load.
    import wandb

    from carom.report.dashboard import outline, workspace

    try:
        view = workspace(entity or "ENTITY", project, name)
    except ValueError as error:
        raise InputError(f"W&B takes no view named {name!r}. Leave out any emoji.") from error
    if dry_run:
        return outline(view)
    try:
        if not (entity := entity or wandb.Api().default_entity):
            raise InputError("The account has no default team. Name one with --entity.")
        view.entity = entity
        return view.save().url
    except InputError:
        raise
    except Exception as error:  # The client raises its transport's errors as well as its own.
        raise InputError(
            f"W&B did not save the workspace ({reason_of(error)}). It needs `wandb login`, the network, and "
            f"a project {project!r} that a run with logger=wandb has made. Or try --dry-run."
        ) from error
