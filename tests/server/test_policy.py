"""A project's policy: its document, and what it does to the gate and to incidents."""

import pytest

from support.api import make_run, result, sha
from support.histories import history, steps
from support.proposals import BASE, FLAT, ask_gate, by_name, erratic, propose

on_sqlite = pytest.mark.only_on("sqlite")
DEFAULT = {"gate": {"doubt": "pass", "lost": "pass"}, "rule": []}


def set_rules(api, *rules, **gate):
    return api.send("PUT", "policy", {"gate": gate, "rule": rules})


def test_a_policy_reads_back_as_it_was_written(api):
    api.upload(make_run())
    assert api.get("policy") == DEFAULT
    rule = {"match": {"name": "add*", "device": "h1??"}, "ceiling": "25%", "limit": "2 ms"}
    policy = {"gate": {"doubt": "hold", "lost": "fail"}, "rule": [rule, {"owner": "<b>ops"}]}
    assert api.send("PUT", "policy", policy) == policy | {"warnings": []}
    assert api.get("policy") == policy
    page = api.http.get("/p/ggml/policy").text
    assert all(text in page for text in ("Holds the gate", "h1??", "25%", "&lt;b&gt;ops"))
    api.send("PUT", "policy", {})
    assert api.get("policy") == DEFAULT


@on_sqlite
def test_a_mistake_names_its_key_and_changes_nothing(api):
    api.upload(make_run())
    for mistake, key in [
        ({"gate": {"doubt": "fail"}}, "gate.doubt"),
        ({"rules": []}, "rules"),
        ({"rule": [{}, {"celing": "5%"}]}, "rule.1.celing"),
        ({"rule": [{"ceiling": 0.25}]}, "rule.0.ceiling"),
        ({"rule": [{"smallest": "-3%"}]}, "rule.0.smallest"),
        ({"rule": [{"limit": "fast"}]}, "rule.0.limit"),
        ({"rule": [{"limit": "1,5 ms"}]}, "rule.0.limit"),
        ({"rule": [{"limit": "1e999 ms"}]}, "rule.0.limit"),
        ({"rule": [{"limit": True}]}, "rule.0.limit"),
        ({"rule": [{"match": {"params": {"n": None}}}]}, "rule.0.match.params"),
        ({"rule": [{"match": {"host": "a"}}]}, "rule.0.match.host"),
    ]:
        response = api.request("PUT", "policy", json=mistake)
        assert (response.status_code, response.json()["errors"][0]["field"]) == (422, key)
    assert api.get("policy") == DEFAULT


@on_sqlite
def test_a_rule_without_effect_gets_a_warning(api):
    api.upload(make_run())
    rules = {"match": {"name": "add_bais"}, "mute": True}, {"limit": "2 GB"}, {}, {"owner": "a"}
    assert set_rules(api, *rules)["warnings"] == [
        "rule 1 matches no series: name = 'add_bais' (did you mean 'add_bias'?)",
        "rule 2 has the limit '2 GB', which fits none of its series. They are in: s",
        "rule 3 sets nothing",
    ]
    assert set_rules(api, {"ceiling": "5%"}, {"smallest": "50%"})["warnings"] == [
        "rule 1 has the ceiling '5%', but for 1 series the smallest change that matters is larger, "
        "and it wins"
    ]


@on_sqlite
def test_a_ceiling_fails_whatever_the_noise_and_later_rules_override_key_by_key(api):
    names = ("gemm", "gelu", "lifted", "loose", "tolerant")
    api.upload(*erratic(*names))
    propose(api, *(result(name, 1.2 if name == "gelu" else 1.4) for name in names))
    ceiling = {"ceiling": "25%"}
    set_rules(
        api,
        ceiling,
        {"match": {"name": "gemm"}, "owner": "linear"},
        {"match": {"name": "lifted"}, "ceiling": "none"},
        {"match": {"name": "loose"}, "ceiling": "50%"},
        {"match": {"name": "tolerant"}, "smallest": "50%"},
    )
    answer = ask_gate(api)
    [failing] = [row for row in answer["rows"] if row["fails_gate"]]
    assert (answer["verdict"], failing["series"]["name"]) == ("fail", "gemm")
    assert (failing["verdict"], failing["rule"]) == ("regression", ceiling)
    assert failing["reason"] == "40% slower than the baseline, past the ceiling of 25% in rule 1"
    assert by_name(answer, "rule")["gelu"] is None


@on_sqlite
def test_a_ceiling_does_not_blame_a_branch_for_its_bases_slowdown(api):
    api.upload(*history({"gemm": steps((1.0, BASE), (2.0, 1))}))
    propose(api, result("gemm", 2.0))
    set_rules(api, {"ceiling": "25%"})
    assert ask_gate(api)["verdict"] == "pass"


@on_sqlite
def test_a_limit_needs_no_baseline_and_holds_only_for_its_unit(api):
    rules = {"limit": "2 ms"}, {"limit": "100 GB/s"}, {"limit": "1 GiB"}
    set_rules(api, *rules)
    propose(
        api,
        result("slow", 2.1),
        result("on_the_limit", 2000, unit="us"),
        result("narrow", 90, unit="GB/s"),
        result("wide", 110, unit="GB/s"),
        result("small", 1000, unit="MiB"),
    )
    answer = ask_gate(api)
    failing = {row["series"]["name"]: row["rule"] for row in answer["rows"] if row["fails_gate"]}
    assert (answer["verdict"], failing) == ("fail", {"slow": rules[0], "narrow": rules[1]})
    assert answer["reason"] == "narrow and slow went past the policy's limit on h100."


@on_sqlite
def test_rules_override_the_settings_mutes_and_smallest_change(api):
    names = ("a", "b", "c", "d")
    api.upload(*history(dict.fromkeys(names, FLAT)))
    propose(api, result("a", 2), result("b", 2), result("c", 1.3), result("d", 1.3))
    api.configure(muted=["a", "b"], smallest_change=0.5)
    assert ask_gate(api)["verdict"] == "pass"
    rules = {"match": {"name": "b"}, "mute": False}, {"match": {"name": "d"}, "smallest": "3%"}
    set_rules(api, *rules)
    assert by_name(ask_gate(api), "fails_gate") == {"a": False, "b": True, "c": False, "d": True}


@on_sqlite
def test_a_row_names_the_rule_that_let_it_through(api):
    sizes = ({"params": {"n": n}} for n in (1, 4096))
    api.upload(*(run for fields in sizes for run in history({"gemm[x]": FLAT}, **fields)))
    propose(api, result("gemm[x]", 1.3, params={"n": 1}), result("gemm[x]", 2, params={"n": 4096}))
    smallest = {"smallest": "50%"}
    mute = {"match": {"name": "gemm[x]", "params": {"n": "4096"}}, "mute": True}
    set_rules(api, smallest, mute)
    answer = ask_gate(api)
    assert (answer["verdict"], [row["rule"] for row in answer["rows"]]) == (
        "pass",
        [mute, smallest],
    )


@on_sqlite
def test_doubt_holds_the_gate_until_it_is_settled_or_accepted(api):
    api.upload(*erratic("gemm", "gelu"))
    propose(api, result("gemm", 1.4), result("gelu", 1.3))
    set_rules(api, doubt="hold")
    answer = ask_gate(api)
    assert answer["verdict"] == "pending"
    assert answer["reason"].startswith("The policy holds the gate for reruns on h100; 2 series")
    for value in (0.99, 1.01):
        propose(api, result("gemm", value))
    assert (ask_gate(api)["verdict"], ask_gate(api)["doubtful"]) == ("pending", 1)
    api.send("POST", "acceptances", {"commit": sha("head"), "series": "gelu"})
    assert ask_gate(api)["verdict"] == "pass"


@on_sqlite
def test_a_lost_case_fails_unless_it_is_awaited_muted_or_accepted(api):
    api.upload(*history({"add_bias": FLAT}), *history({"conv": FLAT, "pool": FLAT}, suite="nn"))
    propose(api, result("add_bias"))
    set_rules(api, {"match": {"name": "pool"}, "mute": True}, lost="fail")
    assert ask_gate(api, require="h100")["verdict"] == "pending"
    answer = ask_gate(api)
    assert answer["verdict"] == "fail"
    assert answer["reason"] == "1 series is lost (conv on h100), and the policy allows no loss."
    api.send("POST", "acceptances", {"commit": sha("head"), "series": "conv"})
    assert (ask_gate(api)["verdict"], ask_gate(api)["lost"]) == ("pass", 1)


@on_sqlite
@pytest.mark.parametrize("keys", [{"mute": True}, {"smallest": "60%"}])
def test_incidents_follow_the_policy(api, keys):
    api.upload(*history(dict.fromkeys(["gemm", "gelu"], steps((1.0, 12), (1.5, 6)))))

    def changed():
        [incident] = api.incidents()
        return {change["series"]["name"] for change in incident["changes"]}

    assert changed() == {"gemm", "gelu"}
    set_rules(api, {"match": {"name": "gelu"}} | keys)
    assert changed() == {"gemm"}
    set_rules(api)
    assert changed() == {"gemm", "gelu"}


@on_sqlite
def test_a_rule_follows_a_renamed_device(api):
    api.upload(make_run())
    set_rules(api, {"match": {"device": "h100"}, "mute": True})
    api.send("PATCH", "devices", {"device": "h100", "name": "hopper"})
    assert api.get("policy")["rule"][0]["match"] == {"device": "hopper"}


@on_sqlite
def test_a_hold_that_no_rerun_can_end_says_what_would(api):
    api.upload(*history({"add_bias": FLAT}))
    propose(api, result("add_bias", 1e-5))
    set_rules(api, doubt="hold")
    assert ask_gate(api)["reason"].startswith("The policy holds the gate for a fix or an accept")
    api.send("POST", "acceptances", {"commit": sha("head")})
    assert ask_gate(api)["verdict"] == "pass"


@on_sqlite
def test_a_loss_that_fails_the_gate_is_named_beside_a_slowdown(api):
    api.upload(*history({"add_bias": FLAT, "conv": FLAT}))
    propose(api, result("add_bias", 2))
    set_rules(api, lost="fail")
    assert ask_gate(api)["reason"] == (
        "add_bias got worse on h100; 1 series is lost (conv on h100), "
        "and the policy allows no loss."
    )
