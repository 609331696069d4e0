import subprocess
import sys

import msgspec
import pytest

from ebbtide.cluster import cel
from ebbtide.cluster.cel import SelectorError, selects
from ebbtide.cluster.cel.program import Program
from ebbtide.cluster.devices import Attribute, Traits
from ebbtide.cluster.wire.devices import WireResourceSlice
from tests.cluster import selector_cases as cases

_SPEC = {"driver": cases.DRIVER, "pool": {"name": "a"}, "allNodes": True, "devices": [cases.DEVICE]}
GPU = msgspec.convert({"metadata": {"name": "a"}, "spec": _SPEC}, WireResourceSlice).read().devices[0].traits
TEN = "[0,1,2,3,4,5,6,7,8,9]"


def numbered(number):
    return Traits("d", (Attribute("d/type", "string", "gpu"), Attribute("d/uuid", "string", f"GPU-{number}")))


@pytest.fixture
def evaluations(monkeypatch):
    seen, evaluate = [], Program._evaluate
    monkeypatch.setattr(cel, "_cache", cel._Cache())
    monkeypatch.setattr(Program, "_evaluate", lambda *given: seen.append(given) or evaluate(*given))
    return seen


@pytest.mark.parametrize("expression", cases.PASS + cases.UNBOUNDED + cases.FAIL)
def test_a_selector_is_evaluated_as_in_kubernetes(expression):
    assert selects(expression, GPU) is (expression not in cases.FAIL)


@pytest.mark.parametrize("expression", cases.ERROR + cases.UNSUPPORTED)
def test_what_fails_or_is_not_known_is_a_short_error(expression, capfd):
    with pytest.raises(SelectorError, match=r"^.{5,200}\Z"):
        selects(expression, GPU)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (f"{TEN}.all(i, " * 8 + "true" + ")" * 8, "cost too much"),
        ("cel.bind(s, 'ab', " + "cel.bind(s, s+s+s+s+s+s+s+s, " * 9 + "s != ''" + ")" * 10, "cost too much"),
        ("cel.bind(s, [1], " + "cel.bind(s, [s,s,s,s,s,s,s,s], " * 9 + "s == s" + ")" * 10, "cost too much"),
        ("'aaaaaaaaaa'" + ".replace('', 'aaaaaaaaaa')" * 9 + " != ''", "cost too much"),
        (r"'a'.matches('\\pL{1000}')", "cost too much"),
        (r"'a'.matches('\\pL' + '{1000}')", "too large"),
        ("optional.of(1)" + ".optMap(i, i)" * 28 + ".hasValue()", "more than 4 times"),
        ("[1]" + ".map(i, {i: i})" * 28 + " == []", "keys are not literals"),
        ("lists.range(1000000000).size() > 0", "not supported"),
        ("(" * 5000 + "true" + ")" * 5000, "nested too deeply"),
        ("[" * 10000, "compiled"),
        ("1+" * 5000 + "1 > 0", "nested too deeply"),
        ("true?true:" * 1000 + "true", "nested too deeply"),
        ("'" + "a" * 20000 + "' != ''", "longer than"),
        ("9" * 5000 + " > 0", "compiled"),
        ("quantity('1e999999999') == quantity('1')", "not a quantity"),
        ("'\ud800' != ''", "compiled"),
        ("", "compiled"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_an_expression_that_would_hold_up_the_loop_is_refused(expression, message, capfd):
    with pytest.raises(SelectorError, match=message):
        selects(expression, GPU)
    assert capfd.readouterr() == ("", "")


def test_the_selectors_that_drivers_publish_pick_their_devices():
    def device(driver, capacity=(), **given):
        kinds = {int: "int", str: "string"}
        attributes = tuple(Attribute(f"{driver}/{name}", kinds[type(value)], value) for name, value in given.items())
        return Traits(driver, attributes, tuple((f"{driver}/{name}", amount) for name, amount in capacity))

    devices = {
        "gpu": GPU,
        "mig": device(cases.DRIVER, [("memory", "9856Mi"), ("multiprocessors", "28")], type="mig", profile="2g.10gb"),
        "channel": device("compute-domain.nvidia.com", type="channel", id=0),
        "example": device("gpu.example.com", [("memory", "80Gi")], model="LATEST-GPU-MODEL"),
    }
    gpu, domain, example = (f"['{name}.com']" for name in ("gpu.nvidia", "compute-domain.nvidia", "gpu.example"))
    for driver, test, expected in [
        (gpu, f"device.attributes{gpu}.type == 'vfio'", []),
        (gpu, f"device.attributes{gpu}.type == 'mig' && device.attributes{gpu}.profile == '2g.10gb'", ["mig"]),
        (gpu, f"device.capacity{gpu}.memory.isGreaterThan(quantity('10Gi'))", ["gpu"]),
        (gpu, f"device.capacity{gpu}.multiprocessors.isLessThan(quantity('30'))", ["mig"]),
        (domain, f"device.attributes{domain}.type == 'channel' && device.attributes{domain}.id == 0", ["channel"]),
        (example, f"device.attributes{example}.model == 'LATEST-GPU-MODEL'", ["example"]),
        (example, f"device.capacity{example}.memory.compareTo(quantity('1Ti')) >= 0", []),
    ]:
        expression = f"device.driver == {driver[1:-1]} && {test}"
        assert [name for name, traits in devices.items() if selects(expression, traits)] == expected


def test_a_long_choice_of_devices_is_evaluated():
    expression = " || ".join(f"device.attributes['d'].uuid == 'GPU-{number}'" for number in range(200))
    assert [selects(expression, numbered(number)) for number in (199, 200)] == [True, False]


@pytest.mark.parametrize(("kind", "value"), [("version", "1.2"), ("string", "a" * 65), ("int", 2**63)])
def test_a_device_that_the_api_server_would_refuse_is_an_error(kind, value):
    with pytest.raises(SelectorError):
        selects("has(device.attributes['d'].a)", Traits("d", (Attribute("d/a", kind, value),)))


def test_devices_that_differ_only_in_what_is_not_read_share_an_evaluation(evaluations):
    for number in [*range(50), *range(50)]:
        assert selects("device.attributes['d'].type == 'gpu'", numbered(number))
        assert selects("device.attributes['d'].uuid == 'GPU-7'", numbered(number)) is (number == 7)
        with pytest.raises(SelectorError, match='no such key: "missing"'):
            selects("device.attributes['d'].missing", numbered(number))
    assert len(evaluations) == 1 + 50 + 1


def test_a_dear_selector_is_evaluated_for_only_so_many_devices(evaluations):
    expression = "device.attributes['d'].uuid != '' || " + f"{TEN}.all(i, " * 4 + "true" + ")" * 4
    with pytest.raises(SelectorError, match="so many different devices"):
        all(selects(expression, numbered(number)) for number in range(1000))
    assert selects(expression, numbered(0))
    assert 100 <= len(evaluations) < 1000


def test_the_cache_is_bounded(evaluations, monkeypatch):
    monkeypatch.setattr(cel, "_ROOM", 100_000)
    assert all(selects("true", numbered(number)) for number in range(1000))
    assert len(cel._cache.outcomes) < 100


def test_the_library_is_not_imported_before_a_selector_is_evaluated():
    code = "import sys, ebbtide.cluster.cel, ebbtide.planner.plan; print('cel_expr_python' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
