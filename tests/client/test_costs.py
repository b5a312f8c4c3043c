import csv
import io
import json
from decimal import Decimal

from tests.support.fleet import ONE_ITEM


def test_usage_is_reported_and_exported(gpuyard, client, work):
    job = client.wait(client.submit({"command": "true", "name": "=cmd"}).id)
    assert f"job:{job.id} =cmd" in gpuyard("usage", "--by", "job").stdout
    assert client.cost_report("scenario").total.cost == job.cost > 0
    assert Decimal(json.loads(gpuyard("usage", "--job", job.id, "--real", "--json").stdout)["cost"]) == job.cost
    rows = list(csv.DictReader(io.StringIO(gpuyard("usage", "--format", "focus").stdout)))
    assert (sum(Decimal(row["BilledCost"]) for row in rows), rows[0]["ResourceName"]) == (job.cost, "'=cmd")
    gpuyard("usage", "-o", "lines.json")
    assert len(json.loads((work / "lines.json").read_text())) == len(rows)
    assert "Write a month like" in gpuyard("usage", "--month", "March", "-o", "march.csv", code=1).stderr
    assert [file.name for file in work.iterdir()] == ["lines.json"]


def test_a_list_is_previewed_until_a_script_says_yes(gpuyard, stack, work):
    operator = {"GPUYARD_TOKEN": stack.token}
    (work / "list.csv").write_bytes(ONE_ITEM.replace(b"2026-01-31", b"01/02/2026"))
    command = ["import-list", "hardware", "list.csv"]
    assert "dmy for 1 February 2026" in gpuyard(*command, variables=operator, code=1).stderr
    assert "2026-02-01" in gpuyard(*command, "--date-order", "dmy", variables=operator).stdout
    assert stack.all("hardware") == []
    gpuyard(*command, "--date-order", "dmy", "--yes", variables=operator)
    shown = gpuyard("fleet", "--from", "2026-03-01", "--to", "2026-04-01", variables=operator).stdout
    assert shown.splitlines()[1].split()[:6] == ["Shared", "equipment", "0.00", "0.00", "150.00", "150.00"]
