"""The manual's links lead somewhere, and its commands are ones that the product takes."""

import re
import shlex
from pathlib import Path

import click
import pytest

from gpuyard.cli import _gpuyard

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return [link.partition("#")[::2] for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page):
    for language, block in FENCED.findall(page.read_text()):
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.strip().startswith("gpuyard "):
                yield shlex.split(line, comments=True)[1:]


def parse(command, words):
    """Raises for an unknown subcommand or option. It looks at no value, since those name things that are not here."""
    context = click.Context(command, **command.context_settings)
    if not isinstance(command, click.Group):
        command.make_parser(context).parse_args(words)
    elif words and (inner := command.get_command(context, words[0])):
        parse(inner, words[1:])
    else:
        assert command is not _gpuyard
        assert not words or words[0].startswith("-") or words[0].isdigit()
        parse(next(iter(command.commands.values())), words)


@each_page
def test_its_links_lead_to_a_file_and_a_heading(page):
    targets = {(path, anchor): page.parent / path if path else page for path, anchor in links(page)}
    broken = [link for link, to in targets.items() if not to.exists() or (link[1] and link[1] not in anchors(to))]
    assert broken == []


def test_the_client_takes_every_command_that_is_shown():
    shown = [words for page in PAGES for words in commands(page)]
    assert len(shown) > 50
    for words in shown:
        parse(_gpuyard, words)
    with pytest.raises(click.NoSuchOption):
        parse(_gpuyard, ["budgets", "set", "5", "--firm"])


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {path for path, _ in links(index)} == {page.name for page in PAGES} - {"README.md"}
