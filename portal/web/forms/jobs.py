"""The two ways to ask for a job. They only gather text into a job file's shape; the job file's parser judges it."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from django import forms

from portal.web.forms.job_layouts import Layout, Rows
from portal.web.forms.job_values import Value, field_of, value_of, with_values
from portal.web.forms.text import TextArea, choice, optional
from portal.web.job_text import document_text
from portal.web.pages import show_refusal
from portal.web.summaries import Stock, mig_choices, model_choices
from projects.errors import Invalid, Refusal
from projects.models import Project
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.models import Queue
from scheduler.jobs.units import MAX_ARRAY_TASKS, format_duration

_FRAMEWORKS = {"pytorch": "PyTorch", "deepspeed": "DeepSpeed", "ray": "Ray", "tensorflow": "TensorFlow", "mpi": "MPI"}


def _hidden(initial: Any = None) -> forms.CharField:
    return forms.CharField(widget=forms.HiddenInput, required=False, initial=initial)


class OrderForm(forms.Form):
    nonce = _hidden(uuid.uuid4)
    upload = _hidden()
    # Text, so that `place_order` is the one to say what is wrong with a project, a queue or a model.
    project = forms.CharField(widget=forms.Select, required=False)
    quote = _hidden()
    option = _hidden()  # The key of the quote's option that was picked. Empty is the job as it is written.
    # A field, though a form's own template has this name too. The portal never renders a form whole.
    template_name: Any = optional("Template's name")
    shared = forms.BooleanField(label="Share it with the project", required=False)

    def __init__(self, *args: Any, projects: Sequence[Project], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["project"].widget.choices = [(project.slug, project.slug) for project in projects]

    def document(self) -> Any:
        raise NotImplementedError

    def values_for(self, document: Mapping[str, Any]) -> dict[str, Value]:
        """What its fields would hold for this job."""
        raise NotImplementedError

    def show(self, refusal: Refusal) -> None:
        raise NotImplementedError


class JobFileForm(OrderForm):
    job_file = TextArea(
        label="Job file",
        rows=20,
        strip=False,
        placeholder="name: train\ncommand: python train.py\nresources:\n  gpus: 1\ntime_limit: 2h",
        help_text="YAML or JSON, as for gpuyard submit. A project named in the file wins over the one above.",
    )

    def document(self) -> Any:
        return read_job_file(self.cleaned_data["job_file"].encode())

    def values_for(self, document: Mapping[str, Any]) -> dict[str, Value]:
        return {"job_file": document_text(document)}

    def show(self, refusal: Refusal) -> None:
        show_refusal(self, refusal, otherwise="job_file")


class QueueSelect(forms.Select):
    """Each option lists the projects that may use it, so that the page can follow the choice of project."""

    users: dict[str, list[str]]
    project: str

    def create_option(self, name: str, value: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        option = super().create_option(name, value, *args, **kwargs)
        if value:
            barred = self.project not in self.users[value]
            option["attrs"] |= {"data-projects": " ".join(self.users[value]), "hidden": barred, "disabled": barred}
        return option


class JobForm(OrderForm):
    """It edits a `base` job, and has the fields that its `layout` names."""

    base = _hidden()  # Set only where the job was written as a file, and so is in no preset, template or past job.
    name = optional("Name", "Taken from the command")
    command = TextArea(rows=3, required=False, placeholder="nvidia-smi", help_text="One line, or a shell script.")
    image = optional("Image", "The project's default image")
    setup = TextArea(rows=2, required=False, placeholder="pip install timm", help_text="Runs before the command.")
    env = TextArea(
        label="Environment", rows=2, required=False, placeholder="EPOCHS=10", help_text="NAME=value on each line."
    )
    volumes = TextArea(rows=2, required=False, placeholder="datasets:/data", help_text="name:/path on each line.")
    secrets = optional("Secrets", "None", "Their names, with commas.")
    framework = choice("Framework", [("", "None"), *_FRAMEWORKS.items()], "It is told where its other nodes are.")

    gpus = optional("GPUs", "0")
    gpu_models = choice("GPU model")
    mig = choice("MIG slice", help_text="One on each node, instead of GPUs.")
    gpu_memory = optional("GPU memory", "Any", "The least that a GPU must have.")
    nodes = optional("Nodes", "1", "They start together.")
    cpus = optional("CPUs", "Automatic", "With GPUs, their share of the node.")
    memory = optional("Memory", "Automatic", "Such as 64GB.")
    cuda = optional("CUDA", "Any", "The oldest that will do, such as 12.4.")
    driver = optional("Driver", "Any", "The oldest that will do, such as 550.")
    clusters = choice("Cluster", help_text="Only those that reach its volumes can run it.")
    choose = choice(
        "Among clusters, take",
        [("", "The one that is free first"), ("cheapest", "The cheapest")],
        "The cheapest may mean a longer wait.",
    )
    within = choice("Keep its nodes in", [("", "One cluster"), ("fabric", "One fabric"), ("rack", "One rack")])

    time_limit = optional("Time limit", "", "Such as 90m. Shorter often starts sooner.")
    queue = forms.CharField(widget=QueueSelect, required=False)
    preemptible = forms.BooleanField(
        required=False, help_text="It may borrow others' idle GPUs, and is stopped and requeued when they are needed."
    )
    retries = optional("Retries", "0", "Further tries after a failure.")
    max_cost = optional("Cost limit", "None", "The job stops at this amount.")
    array = optional("Array", "One task", f"Such as 1-100%10, up to {MAX_ARRAY_TASKS:,} tasks.")
    spread = forms.BooleanField(label="Spread out", required=False, help_text="Its tasks avoid sharing nodes.")
    after = optional("After success of", "No job", "Ids of jobs, with commas.")
    after_failure = optional("After failure of", "No job")
    after_any = optional("After any end of", "No job")
    simulate = optional("Simulate", "No", "Hold simulated nodes this long, such as 5m. Nothing runs.")

    frames = optional("Frames", "Such as 1-240", "They are split over the pool.")
    frames_per_task = optional("Frames per task", "1", "With more, read $GPUYARD_FRAMES.")
    port = optional("Port", "None", "Where it serves HTTP.")
    replicas = optional("Replicas", "1", "Such as 2, or 1-4 to scale with load.")
    health = optional("Health check", "Any connection", "A path such as /health.")
    target_load = optional("Load per replica", "4", "Requests at a time, above which it grows.")
    start_within = optional("Healthy within", "10m", "Or the replica is restarted.")
    scale_down_after = optional("Shrink after", "5m", "Of low load.")
    idle_timeout = optional("Stop when idle for", "", "You are warned first.")

    def __init__(
        self,
        *args: Any,
        base: Mapping[str, Any],
        layout: Layout,
        projects: Sequence[Project],
        stock: Sequence[Stock],
        queues: Sequence[Queue],
        share_gpus: bool,
        clusters: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, projects=projects, **kwargs)
        self._base, self._layout = base, layout
        rows = [("name",), *layout.work, *layout.size, *(row for rows in layout.folded().values() for row in rows)]
        self._keys = [name for row in rows for name in row]
        if not (value_of(base, "mig") or any(kind.mig_profile for kind in stock)):
            self._keys.remove("mig")
        if len(clusters) < 2 and not value_of(base, "clusters"):
            self._keys = [name for name in self._keys if name not in ("clusters", "choose")]
        self.initial = self.values_for(base) | dict(self.initial)
        self._offer("gpu_models", model_choices(stock))
        self._offer("mig", mig_choices(stock))
        self._offer("clusters", [("", "Any"), *zip(clusters, clusters, strict=True)])
        self._offer_queues(queues, projects)
        if share_gpus:
            self.fields["gpus"].help_text = "0.25 shares one inside the project. Its memory is not fenced."
        for name, field in self.fields.items():
            field.label, field.help_text = layout.labels.get(name, field.label), layout.hints.get(name, field.help_text)
            if name in layout.placeholders:
                field.widget.attrs["placeholder"] = layout.placeholders[name]
        kept = {*OrderForm.base_fields, "base", *self._keys}
        self.fields = {name: field for name, field in self.fields.items() if name in kept}

    def _offer(self, name: str, choices: list[tuple[str, str]]) -> None:
        """A job may name what the list does not have, such as two models or one that has left the pool."""
        value = self[name].value() or ""
        self.fields[name].widget.choices = choices + [(value, value)] * (value not in dict(choices))

    def _offer_queues(self, queues: Sequence[Queue], projects: Sequence[Project]) -> None:
        select, slugs = self.fields["queue"].widget, [project.slug for project in projects]
        select.project = self["project"].value() if self["project"].value() in slugs else "".join(slugs[:1])
        select.users = {queue.name: _users_of(queue, projects) for queue in queues}
        select.choices = [("", "The default"), *((it.name, _described(it)) for it in queues if select.users[it.name])]
        if (named := self["queue"].value()) and not select.users.get(named):
            select.users[named] = slugs  # It stays in sight, so that the refusal has something to stand beside.
            select.choices = [*select.choices, (named, named)]
        for queue in queues:
            if queue.is_default:
                self.fields["time_limit"].widget.attrs["placeholder"] = format_duration(queue.default_time_limit_s)

    def work_rows(self) -> list[list[forms.BoundField]]:
        return self._bound(self._layout.work)

    def size_rows(self) -> list[list[forms.BoundField]]:
        return self._bound(self._layout.size)

    def folded_groups(self) -> list[tuple[str, list[list[forms.BoundField]]]]:
        return [(title, self._bound(rows)) for title, rows in self._layout.folded().items()]

    def folded_fields(self) -> list[forms.BoundField]:
        return [field for _, rows in self.folded_groups() for row in rows for field in row]

    def is_unfolded(self) -> bool:
        return any(field.errors for field in self.folded_fields())

    def _bound(self, rows: Rows) -> list[list[forms.BoundField]]:
        return [fields for row in rows if (fields := [self[name] for name in row if name in self.fields])]

    def document(self) -> dict[str, Any]:
        typed = {name: self.cleaned_data[name] for name in self._keys}
        if typed.get("mig") and typed["gpus"] == "1":  # The form opens with this.
            typed["gpus"] = ""
        return with_values(self._base, typed | {"project": self.cleaned_data["project"]})

    def values_for(self, document: Mapping[str, Any]) -> dict[str, Value]:
        return {name: value_of(document, name) for name in self._keys}

    def show(self, refusal: Refusal) -> None:
        # A job that fits no node is wrong as a whole. The field to point at is the one that would put it right.
        remedies = refusal.details.get("nearest", {}).get("change", {}).get("resources", ())
        culprit = next((name for name in remedies if name in self.fields), "gpus")
        show_refusal(self, Invalid.of((field_of(path), text) for path, text in refusal.errors), {"resources": culprit})


def _users_of(queue: Queue, projects: Sequence[Project]) -> list[str]:
    teams, named = {team.pk for team in queue.teams.all()}, set(queue.projects.all())
    return [it.slug for it in projects if not (teams or named) or it in named or it.team_id in teams]


def _described(queue: Queue) -> str:
    longest = f", up to {format_duration(queue.max_time_limit_s)}" if queue.max_time_limit_s else ""
    return f"{queue.name} (priority {queue.priority}{longest}{', preemptible' if queue.preemptible else ''})"
