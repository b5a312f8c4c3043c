"""A hardware list. A row replaces the item of its name, and a column that the file lacks keeps its values."""

from billing.models import Hardware
from portal.imports.preview import Change, Entry, Preview
from portal.imports.sheet import Column
from projects.actor import Actor
from projects.errors import Invalid, quoted, validate
from projects.services.records import save_setting

COLUMNS = {
    "name": Column("text", ("host", "hostname", "node", "server", "asset", "asset name"), required=True),
    "quantity": Column("count", ("qty",)),
    "gpu_model": Column("text", ("gpu type",)),
    "gpus": Column("count", ("gpu count", "number of gpus")),
    "cpus": Column("count", ("cpu count", "cores", "cpu cores")),
    "purchase_price": Column("money", ("price", "cost", "unit price", "purchase cost"), required=True),
    "purchased_on": Column("date", ("purchased", "purchase date", "date of purchase", "date"), required=True),
    "life_months": Column(
        "life", ("life", "useful life", "life years", "useful life years", "useful life months"), True
    ),
    "residual_value": Column("money", ("residual", "salvage value")),
    "retired_on": Column("date", ("retired", "retirement date")),
    "host_watts": Column("watts", ("host power",)),
    "watts_per_gpu": Column("watts", ("gpu watts", "gpu power")),
}


def import_hardware(actor: Actor, preview: Preview, apply: bool) -> None:
    known = {item.name: item for item in Hardware.objects.all()}
    lines_by_name: dict[str, int] = {}
    to_save = []
    for line, given in preview.sheet.whole_rows():
        if (first := lines_by_name.setdefault(given["name"], line)) != line:
            preview.refuse(line, [("name", f"{quoted(given['name'])} is on line {first} too. Give each item its own.")])
            continue
        item = known.get(given["name"]) or Hardware()
        values = {name: getattr(Hardware(), name) if value is None else value for name, value in given.items()}
        changed = [name for name, value in values.items() if not item.pk or getattr(item, name) != value]
        for name in changed:
            setattr(item, name, values[name])
        try:
            validate(item)
        except Invalid as refusal:
            preview.refuse(line, refusal.errors)
            continue
        change: Change = "new" if not item.pk else "changed" if changed else "same"
        preview.entries.append(Entry(line, change, {name: getattr(item, name) for name in COLUMNS}))
        to_save += [(item, changed)] if changed else []
    if apply and preview.can_apply:
        for item, changed in to_save:
            save_setting(actor=actor, item=item, changed=changed)
