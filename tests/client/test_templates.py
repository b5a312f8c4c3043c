import json


def test_a_template_is_saved_with_its_folder_shared_run_and_deleted(gpuyard, client, work):
    (work / "greeting.txt").write_text("from the folder\n")
    (work / "job.yaml").write_text("command: cat greeting.txt\n", encoding="utf-16")
    gpuyard("templates", "save", "say hello", "job.yaml")
    (work / "greeting.txt").unlink()
    gpuyard("templates", "set", "say hello", "--share")
    (listed,) = json.loads(gpuyard("templates", "--json").stdout)
    assert (listed["name"], listed["shared"]) == ("say hello", True)
    assert json.loads(gpuyard("templates", "show", listed["id"]).stdout) == {"command": "cat greeting.txt"}
    assert gpuyard("templates", "run", "say hello", "-f").stdout == "from the folder\n"

    (job,) = client.jobs()
    assert gpuyard("again", job.id, "-f").stdout == "from the folder\n"
    assert client.save_template("of the job", job.id).upload == listed["upload"]
    gpuyard("templates", "delete", "say hello")
    assert "no template 'say hello'" in gpuyard("templates", "run", "say hello", code=1).stderr
    assert [template.name for template in client.templates()] == ["of the job"]
