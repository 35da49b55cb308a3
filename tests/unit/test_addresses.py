"""What `--stack` and the fleet file mean."""

import pytest

from nodemedic.cli.addresses import FLAGS, Address, chosen
from nodemedic.cli.lambda_clients import lambda_client
from nodemedic.model.errors import BadInput

FLEET = """stacks:
  - {name: research, stack: nodemedic, profile: lab, region: us-east-1}
  - name: prod
    region: eu-west-1
"""
RESEARCH = Address("research", "nodemedic", "us-east-1", "lab")
PROD = Address("prod", "prod", "eu-west-1")


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.delenv("NODEMEDIC_FLEET")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "nodemedic").mkdir()
    return tmp_path / "nodemedic/fleet.yaml"


def test_each_stack_may_have_a_region_and_a_profile(fleet):
    assert chosen(["a"]) == ([Address("a", "a")], False)
    addresses, is_fleet = chosen(["a@us-gov-west-1, b/me@corp", "c@EU-west-1/org/admin,"])
    assert is_fleet
    assert [one[1:] for one in addresses] == [
        ("a", "us-gov-west-1", None),
        ("b", None, "me@corp"),
        ("c", "eu-west-1", "org/admin"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fleet_file_names_them_once(fleet, encoding):
    fleet.write_text(FLEET, encoding=encoding, newline="\r\n")
    assert chosen(["all"]) == chosen(["ALL,Prod"]) == ([RESEARCH, PROD], True)
    assert chosen(["research"]) == ([RESEARCH], False)
    [other] = chosen(["research/admin"]).addresses
    assert other[1:] == ("nodemedic", "us-east-1", "admin")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stacks: [{name: a, regoin: x}]", 'fleet.yaml:1: unknown key "regoin"; did you mean'),
        ("stacks:\n- name: a\n  region: Ireland", "fleet.yaml:3: .*a region"),
        ("stacks: [{name: a}, {name: A}]", 'two have the name "a"'),
        ("stacks: [{name: all}]", "every stack"),
        ("stacks: [{stack: a}]", "name: is missing"),
        ("- name: a", "expected keys and values"),
    ],
)
def test_fault_in_the_file_is_named(fleet, text, cause):
    fleet.write_text(text)
    with pytest.raises(BadInput, match=cause):
        chosen(["a"])


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (" , ", "name the stack"),
        ("a@prod", "is not NAME"),
        ("a/", "is not NAME"),
        (",".join(f"s{n}" for n in range(51)), "at most 50"),
    ],
)
def test_fault_in_the_option_is_named(fleet, typed, cause):
    with pytest.raises(BadInput, match=cause):
        chosen([typed])


def test_file_that_the_variable_names_must_exist(monkeypatch, tmp_path):
    monkeypatch.setenv("NODEMEDIC_FLEET", str(tmp_path / "gone.yaml"))
    with pytest.raises(BadInput, match=r"gone\.yaml: No such file"):
        chosen(["a"])


def test_flag_that_contradicts_a_stacks_own_setting_is_refused(fleet, monkeypatch):
    fleet.write_text(FLEET)
    monkeypatch.setenv(FLAGS["region"], "eu-west-1")
    assert [one.region for one in chosen(["prod,other"]).addresses] == ["eu-west-1"] * 2
    with pytest.raises(BadInput, match="research has the region us-east-1"):
        chosen(["research"])


def test_profile_of_a_stack_brings_its_region_whatever_the_shell_has(tmp_path, monkeypatch):
    keys = "aws_access_key_id = a\naws_secret_access_key = b\n"
    (tmp_path / "config").write_text(
        f"[profile far]\nregion = eu-west-1\n{keys}[profile any]\n{keys}"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.setenv(name, "us-east-1")
    clients = map(lambda_client, chosen(["a/far,a/any,a@us-west-2/far"]).addresses)
    assert [one.meta.region_name for one in clients] == ["eu-west-1", "us-east-1", "us-west-2"]
