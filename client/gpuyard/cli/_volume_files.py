"""The commands on files, which `volumes` and `datasets` share."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from gpuyard._units import count, size
from gpuyard._volume_files import Files, Transfer
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, print_json, status, table

_KIND_MARKS = {"folder": "/", "link": "@", "other": "|"}
_COPY_OPTIONS = [
    click.option("--force", is_flag=True, help="Replace files that are there."),
    click.option("--skip-existing", is_flag=True, help="Keep files that are there, as to go on after a break."),
    _options.json_option,
]


def add_file_commands(group: click.Group, open_files: Callable[..., Files], *options: Any) -> None:
    """`open_files` takes a name, and the values of `options`."""

    def command(*more: Any) -> Callable[[Callable[..., None]], click.Command]:
        return lambda function: group.command()(_options.add_all([*more, *options, _options.config_option], function))

    def find(place: str, **where: Any) -> tuple[Files, str]:
        name, _, path = place.partition(":")
        return open_files(name, **where), path

    @command(click.argument("place", metavar="NAME[:FOLDER]"), _options.json_option)
    def ls(place: str, as_json: bool, **where: Any) -> None:
        """List a folder."""
        files, path = find(place, **where)
        entries = list(files.ls(path))
        if as_json:
            print_json([entry.raw for entry in entries])
            return
        rows = [
            (
                it.name + _KIND_MARKS.get(it.kind, ""),
                None if it.size is None else size(it.size),
                _words.minute(it.modified_at),
            )
            for it in entries
        ]
        table(["NAME", "SIZE", "CHANGED"], rows, empty="The folder is empty.")

    @command(
        click.argument("sources", metavar="LOCAL...", nargs=-1, required=True, type=click.Path(exists=True)),
        click.argument("place", metavar="NAME[:FOLDER]"),
        *_COPY_OPTIONS,
    )
    def put(
        sources: tuple[str, ...], place: str, force: bool, skip_existing: bool, as_json: bool, **where: Any
    ) -> None:
        """Upload files and folders into a folder. LOCAL/. uploads only what is in LOCAL."""
        files, folder = find(place, **where)
        done = [files.put(it, folder, force=force, skip_existing=skip_existing, progress=_show) for it in sources]
        _report("Uploaded", done, as_json)

    @command(
        click.argument("place", metavar="NAME[:PATH]"),
        click.option("--to", metavar="DIR", default=".", help="The folder to save in; this one by default."),
        *_COPY_OPTIONS,
    )
    def get(place: str, to: str, force: bool, skip_existing: bool, as_json: bool, **where: Any) -> None:
        """Download a file or a folder, or with no path all of them."""
        files, path = find(place, **where)
        _report("Saved", [files.get(path, to, force=force, skip_existing=skip_existing, progress=_show)], as_json)

    @command(click.argument("place", metavar="NAME:PATH"))
    def cat(place: str, **where: Any) -> None:
        """Write a file to standard output."""
        files, path = find(place, **where)
        sys.stdout.buffer.writelines(files.read(path))

    @command(click.argument("place", metavar="NAME:FOLDER"))
    def mkdir(place: str, **where: Any) -> None:
        """Make a folder."""
        files, path = find(place, **where)
        files.mkdir(path)

    @command(
        click.argument("places", metavar="NAME:PATH...", nargs=-1, required=True),
        click.option("-r", "--recursive", is_flag=True, help="Delete folders with all that is in them."),
    )
    def rm(places: tuple[str, ...], recursive: bool, **where: Any) -> None:
        """Delete files or folders."""
        for place in places:
            files, path = find(place, **where)
            files.rm(path, recursive=recursive)
            note(f"Deleted {place}.", "green")


def _show(transfer: Transfer) -> None:
    status(f"{count(transfer.files, 'file')}, {size(transfer.bytes)}")


def _report(verb: str, transfers: list[Transfer], as_json: bool) -> None:
    total = Transfer(**{key: sum(asdict(each)[key] for each in transfers) for key in asdict(Transfer())})
    status("")
    if as_json:
        print_json(asdict(total))
    skipped = f" Skipped {total.skipped:,}." if total.skipped else ""
    note(f"{verb} {count(total.files, 'file')} ({size(total.bytes)}).{skipped}", "green")
