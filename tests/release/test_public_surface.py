"""Nothing that was promised goes, and no new name or flag is promised by accident.

The keys of the JSON results are held to the same listing by test_stored_files.py, which has runs.
"""

import http.client
import tomllib
from importlib.metadata import version

from tilesplat.splat import Settings, Trainer
from tilesplat.viewer.access import AccessPolicy, Address
from tilesplat.viewer.player import server, site

from support.studio import serving, source_of
from support.surface import (
    FOLDERS,
    ROOT,
    assert_as_listed,
    command_lines,
    found_in_sources,
    listed,
    python_names,
)


def test_python_has_what_is_listed():
    assert_as_listed("python", set(python_names()))
    assert all((ROOT / folder / "py.typed").is_file() for folder in FOLDERS)


def test_the_commands_have_what_is_listed():
    assert_as_listed("commands", set(command_lines()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert_as_listed("installed", [*project["scripts"], *project["optional-dependencies"]])


def test_the_environment_variables_are_those_listed():
    assert_as_listed("environment", found_in_sources(r"TILESPLAT_[A-Z_]+", ".py", ".cpp", ".h"))


def test_the_player_reads_the_parameters_that_are_listed():
    query = found_in_sources(r'searchParams\.\w+\("(\w+)"', ".js")
    fragment = found_in_sources(r'\bnumbers\("(\w+)"', ".js")
    assert_as_listed("player", [f"query {n}" for n in query] + [f"fragment {n}" for n in fragment])


def answering(access, targets):
    for target in targets:
        connection = http.client.HTTPConnection("127.0.0.1", access.port)
        connection.request("GET", access.prefix + target[1:])
        if connection.getresponse().status == 200:
            yield target
        connection.close()


def test_the_servers_answer_the_routes_that_are_listed(finished_run):
    files = site.site_files("", b"still") | site.site_files("", b"moving", site.VIDEO)
    targets = {"/", *(f"/{name}" for name in files if not name.startswith("player/"))}
    targets |= {line.split()[1] for line in listed("routes")}
    with server.serving(files, access := AccessPolicy(Address(port=0))):
        found = [f"player {target}" for target in answering(access, targets)]
    with serving(source_of(finished_run)) as access:
        found += [f"studio {target}" for target in answering(access, targets)]
    assert_as_listed("routes", found)


def test_it_tells_its_version(tilesplat):
    result = tilesplat("--version")
    assert (result.code, result.out) == (0, f"tilesplat {version('tilesplat')}\n")


def test_the_trainer_takes_a_back_end_by_name(tiny):
    assert Trainer(tiny, Settings(steps=1), backend="reference").model.name == "reference"
