import re

from django.core.management import get_commands

from portal.manage import main


def test_the_server_s_help_describes_each_command_that_is_for_people(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gpuyard-server", "--help"])
    main()
    ours = {name for name, app in get_commands().items() if app == "portal"}
    listed = set(re.findall(r"^  (\w+)  +\w", capsys.readouterr().out, re.MULTILINE))
    assert listed == ours - {"demo_work", "forecast"} | {"changepassword"}
