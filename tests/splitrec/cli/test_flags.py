"""Flags and their environment variables."""

import re
from functools import partial
from pathlib import Path

import pytest
import redis
from typer.main import get_command

from harness import ROOT
from harness.servers import free_port
from splitrec.cli.app import app
from splitrec.demo.shop import write_shop
from splitrec.service.settings import ServiceSettings
from tests.support.commands import assert_fails
from tests.support.data import T0

COMMANDS = get_command(app).commands


def flags_of(command):
    return {option.opts[0]: option for option in COMMANDS[command].params if option.opts[0].startswith("--")}


def test_every_flag_has_the_variable_of_its_name():
    without = [
        (command, flag)
        for command in COMMANDS
        for flag, option in flags_of(command).items()
        if option.envvar != "SPLITREC_" + flag[2:].upper().replace("-", "_")
    ]
    assert without == [("export", f"--{name}") for name in ("items", "scenarios", "impressions", "users", "user")]


def test_every_setting_is_a_flag_and_a_store_comes_with_its_prefix():
    assert {option.name for option in flags_of("serve").values()} == set(ServiceSettings.model_fields)
    assert all("--key-prefix" in flags_of(command) for command in COMMANDS if "--store" in flags_of(command))


@pytest.mark.parametrize(
    ("arguments", "variable", "message"),
    [
        ("demo", "STORE=sqlite:///missing/demo.db", "missing/demo.db"),
        ("demo --store sqlite:///flag/demo.db", "STORE=sqlite:///missing/demo.db", "flag/demo.db"),
        ("demo", "ALLOWED_HOSTS=https://shop.test", "'https://shop.test' is not a host name"),
        ("serve --model m --allowed-hosts shop.test,*.test", "PORT=", r"'\*.test' is not a host name"),
        ("serve --model m --allowed-hosts Shop.test,my_box:80,[::1]", "PORT=", "m is not a bundle"),
        ("export --out e.csv --key-prefix {shop}", "PORT=", "key_prefix: .*letters, digits"),
        ("train log.csv --out out", "DEVICE=abacus", "--device.*abacus"),
        ("evaluate log.csv", "USER_COL=shopper", "no column 'shopper'"),
        ("import log.csv", "URL=nonsense", "no splitrec service answers at --url: .*protocol"),
    ],
)
def test_a_variable_counts_unless_its_flag_is_given(cli, monkeypatch, arguments, variable, message):
    monkeypatch.setattr("splitrec.demo.prepare.prepare", lambda *_: pytest.fail("the demo started"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("log.csv").write_text(f"user,item,time\nu,i,{T0}\n")
    name, _, value = variable.partition("=")
    assert_fails(cli(*arguments.split(), **{"SPLITREC_PORT": free_port(), f"SPLITREC_{name}": value}), message)


@pytest.mark.slow
def test_the_demo_uses_the_store_that_compose_names(cli, monkeypatch, redis_servers):
    compose, served = (ROOT / "docker-compose.yml").read_text(), []
    monkeypatch.setattr("splitrec.demo.prepare.write_shop", partial(write_shop, shoppers=20))
    monkeypatch.setattr("splitrec.service.server.serve", served.append)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with redis_servers.RedisServer() as store, redis.Redis.from_url(store.url) as keys:
        result = cli("demo", **{re.search(r"(\w+): redis://", compose)[1]: store.url}, SPLITREC_PORT=free_port())
        assert [settings.store for settings in served] == [store.url], result.stderr
        assert keys.keys("*shopper-20*")


def test_a_flags_text_cannot_command_the_terminal(cli):
    assert cli("import", "\x1b[2J.csv").stderr == "Error: \\x1b[2J.csv: No such file or directory\n"
