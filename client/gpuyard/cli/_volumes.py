import click

from gpuyard import Volume
from gpuyard._units import size
from gpuyard.cli import _options
from gpuyard.cli._terminal import can_ask, note, print_json, table
from gpuyard.cli._volume_files import add_file_commands


@click.group()
def volumes() -> None:
    """Keep a project's volumes: folders that outlive jobs."""


@volumes.command("list")
@_options.project_option
@_options.json_option
@_options.config_option
def list_volumes(project: str | None, as_json: bool) -> None:
    """List the volumes."""
    found = _options.connect().volumes(project=project)
    if as_json:
        print_json([volume.raw for volume in found])
        return
    table(
        ["NAME", "STORAGE", "USED", "QUOTA", "ENCRYPTED"],
        [
            (it.name, it.storage, _used(it), it.quota_bytes and size(it.quota_bytes), "yes" if it.encrypted else "no")
            for it in found
        ],
        empty="No volumes yet. Add one with: gpuyard volumes create NAME",
    )


@volumes.command("create")
@click.argument("name")
@click.option("--storage", metavar="NAME", help="Where it lives, if the pool has several places.")
@click.option("--quota", metavar="SIZE", help="The most that it may hold, such as 500GB.")
@click.option("--encrypted", is_flag=True, help="Encrypt it at rest, with gocryptfs.")
@_options.project_option
@_options.json_option
@_options.config_option
def create_volume(
    name: str, storage: str | None, quota: str | None, encrypted: bool, project: str | None, as_json: bool
) -> None:
    """Create an empty volume."""
    volume = _options.connect().create_volume(name, storage=storage, project=project, quota=quota, encrypted=encrypted)
    if as_json:
        print_json(volume.raw)
    note(f"Created {volume.name}. Mount it with: gpuyard run --volume {volume.name}:/data", "green")


@volumes.command("quota")
@click.argument("name")
@click.argument("quota", metavar="SIZE|none")
@_options.project_option
@_options.json_option
@_options.config_option
def set_quota(name: str, quota: str, project: str | None, as_json: bool) -> None:
    """Set the most that a volume may hold."""
    volume = _options.connect().set_volume_quota(name, None if quota.lower() == "none" else quota, project=project)
    if as_json:
        print_json(volume.raw)
    note(f"{volume.name} may hold {size(volume.quota_bytes) if volume.quota_bytes else 'any amount'}.", "green")


@volumes.command("delete")
@click.argument("name")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@_options.project_option
@_options.config_option
def delete_volume(name: str, yes: bool, project: str | None) -> None:
    """Delete a volume and all its files."""
    if not yes and can_ask():
        click.confirm(f"Delete {name} and all its files? They cannot be brought back.", abort=True, err=True)
    elif not yes:
        raise click.UsageError(f"This deletes all the files of {name}. Add --yes to go ahead.")
    _options.connect().delete_volume(name, project=project)
    note(f"Deleted {name}.", "green")


add_file_commands(
    volumes, lambda name, project: _options.connect().volume_files(name, project=project), _options.project_option
)


def _used(volume: Volume) -> str | None:
    return None if volume.used_bytes is None else size(volume.used_bytes) + " (over)" * bool(volume.over_quota)
