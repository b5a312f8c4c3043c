import pytest

from portal.local.data_folder import DataFolder
from portal.local.errors import StackError
from portal.local.stack import Stack
from portal.management.commands.up import Command, production_choice


def choice(*arguments):
    return production_choice(vars(Command().create_parser("manage.py", "up").parse_args(arguments)))


@pytest.mark.parametrize(
    ("before", "arguments", "is_production", "said"),
    [
        (True, "", True, "keeps --production"),
        (True, "--tls --runtime docker", True, "keeps --production"),
        (True, "--production", True, ""),
        (True, "--no-production", False, "WARNING"),
        (True, "--no-tls", False, "WARNING"),
        (True, "--fleet nodes.csv", False, "WARNING"),
        (True, "--runtime process", False, "WARNING"),
        (False, "", False, ""),
        (False, "--no-production", False, ""),
        (False, "--production", True, ""),
    ],
)
def test_production_ends_only_when_asked_and_never_in_silence(tmp_path, capsys, before, arguments, is_production, said):
    data = DataFolder(tmp_path)
    data.save(data.load().model_copy(update={"production": before}))
    stack = Stack(data, address=None, runtime="auto", fleet={}, production=choice(*arguments.split()))
    stack._plan_production()
    output = capsys.readouterr().out
    assert (stack.production, said in output, bool(output)) == (is_production, True, bool(said))


@pytest.mark.parametrize(("trial", "expected"), [("0", True), ("1", False), (None, False)])
def test_an_earlier_release_s_last_start_counts(tmp_path, trial, expected):
    if trial:
        (tmp_path / "stack.env").write_text(f"GPUYARD_TRIAL={trial}\nGPUYARD_PUBLIC_URL=https://127.0.0.1:8000\n")
    assert DataFolder(tmp_path).was_production() is expected


def test_the_two_options_cannot_go_together():
    with pytest.raises(StackError, match="--no-production is for trials"):
        choice("--production", "--no-production")
