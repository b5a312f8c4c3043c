import click

from gpuyard.cli import _options
from gpuyard.cli._follow import hand_over
from gpuyard.cli._submit import folder_to_upload, job_in
from gpuyard.cli._terminal import note, print_json, table

_template_argument = click.argument("template", metavar="NAME")
_follow_option = click.option("-f", "--follow", is_flag=True, help="Show the log, and exit with the job's exit code.")


@click.command()
@_options.job_argument
@_follow_option
@_options.json_option
@_options.config_option
def again(job_id: int, follow: bool, as_json: bool) -> None:
    """Run a past job again, in the same uploaded folder."""
    client = _options.connect()
    hand_over(client, client.run_again(job_id), follow=follow, as_json=as_json)


@click.group(cls=_options.ShowsByDefault)
def templates() -> None:
    """Save jobs to run again, and share them with a project."""


@templates.command("list")
@_options.project_filter
@_options.json_option
@_options.config_option
def list_templates(project: str | None, as_json: bool) -> None:
    """List yours, and those shared with your projects."""
    found = _options.connect().templates(project=project)
    if as_json:
        print_json([template.raw for template in found])
        return
    table(
        ["ID", "NAME", "PROJECT", "OWNER", "SHARED", "FILES"],
        [
            (it.id, it.name, it.project, it.owner, "yes" if it.shared else "no", it.upload["files"] if it.upload else 0)
            for it in found
        ],
        empty="No templates yet. Save one with: gpuyard templates save NAME job.yaml",
    )


@templates.command()
@_template_argument
@_options.project_filter
@_options.json_option
@_options.config_option
def show(template: str, project: str | None, as_json: bool) -> None:
    """Print a template's job, as a file that `gpuyard submit` takes."""
    found = _options.connect().template(template, project=project)
    print_json(found.raw if as_json else found.job)


@templates.command()
@click.argument("name")
@click.argument("file", required=False)
@click.option("--job", "job_id", metavar="ID", type=_options.JobId(), help="Save this past job, with its folder.")
@click.option("--share", is_flag=True, help="Everyone in the project sees it.")
@_options.project_option
@_options.folder_option
@_options.no_upload_option
@_options.json_option
@_options.config_option
def save(
    name: str,
    file: str | None,
    job_id: int | None,
    share: bool,
    project: str | None,
    folder: str | None,
    no_upload: bool,
    as_json: bool,
) -> None:
    """Save a job file with its folder, or a past job."""
    _options.check_upload_options(folder, no_upload)
    if file is not None and job_id is None:
        job: bytes | int = job_in(file)
        upload = folder_to_upload(file, folder, no_upload)
    elif file is None and job_id is not None and not no_upload:
        job, upload = job_id, folder
    else:
        raise click.UsageError("Give a job file, or --job and no --no-upload.")
    saved = _options.connect().save_template(name, job, folder=upload, project=project, shared=share)
    if as_json:
        print_json(saved.raw)
    note(f"Saved {saved.name} in {saved.project}. Run it with: gpuyard templates run {saved.id}", "green")


@templates.command()
@_template_argument
@_follow_option
@_options.project_filter
@_options.json_option
@_options.config_option
def run(template: str, follow: bool, project: str | None, as_json: bool) -> None:
    """Submit a template's job, and print the job's id."""
    client = _options.connect()
    job = client.run_template(client.template(template, project=project).id)
    hand_over(client, job, follow=follow, as_json=as_json)


@templates.command("set")
@_template_argument
@click.option("--name", help="Rename it.")
@click.option("--share/--no-share", "shared", default=None, help="Whether everyone in its project sees it.")
@_options.project_filter
@_options.config_option
def change(template: str, project: str | None, **options: object) -> None:
    """Rename a template, share it, or stop sharing it."""
    changes, client = _options.require_changes(_options.changes(options)), _options.connect()
    changed = client.change_template(client.template(template, project=project).id, **changes)
    note(f"{changed.name} is {'shared with ' + changed.project if changed.shared else 'private'}.", "green")


@templates.command()
@_template_argument
@_options.project_filter
@_options.config_option
def delete(template: str, project: str | None) -> None:
    """Delete a template. Its jobs stay."""
    client = _options.connect()
    found = client.template(template, project=project)
    client.delete_template(found.id)
    note(f"Deleted {found.name}.", "green")
