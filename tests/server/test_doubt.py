"""What the gate and compare say of doubt, of lost cases, and of each device as a whole."""

import pytest

from support.api import commit, make_run, result, sha
from support.histories import history, steps
from support.proposals import BASE, FLAT, ask_gate, by_name, erratic, propose

pytestmark = pytest.mark.only_on("sqlite")


def test_the_first_sentence_counts_the_doubtful_and_names_the_worst(api):
    api.upload(*erratic("gemm", "gelu", "slight"))
    propose(api, result("gemm", 1.6), result("gelu", 1.3), result("slight", 1.07))
    answer = ask_gate(api)
    assert (answer["verdict"], answer["doubtful"], answer["lost"]) == ("pass", 2, 0)
    assert answer["reason"] == (
        "No slowdown is proven, but 2 series are doubtful (worst: gemm on h100, 60% slower)."
    )
    assert [row["doubtful"] for row in answer["rows"]] == [True, True, False]
    assert api.get("compare", head=sha("head"))["reason"] == answer["reason"]


@pytest.mark.parametrize(("value", "is_doubtful"), [(1 / 1.3, True), (1.3, False)])
def test_a_rate_is_doubtful_when_it_falls(api, value, is_doubtful):
    api.upload(*erratic("copy", unit="GB/s"))
    propose(api, result("copy", value, unit="GB/s"))
    [row] = ask_gate(api)["rows"]
    assert (row["verdict"], row["doubtful"]) == ("inconclusive", is_doubtful)


def test_each_kind_of_failure_names_its_own_devices(api):
    api.upload(*history({"gemm": FLAT}), *history({"gelu": FLAT}, device="pi5"))
    propose(api, result("gemm", status="wrong"))
    propose(api, result("gelu", 2), device="pi5")
    assert ask_gate(api)["reason"] == "gemm gave wrong results on h100, and gelu got worse on pi5."


def test_nothing_got_worse_is_said_when_it_is_true(api):
    api.upload(*history({"add_bias": FLAT}))
    propose(api, result("add_bias", 1.0))
    assert ask_gate(api)["reason"] == "Nothing got worse."


@pytest.mark.parametrize("settings", [{"muted": ["add_bias"]}, {"smallest_change": 2}])
def test_a_slowdown_that_is_let_through_is_not_denied(api, settings):
    api.upload(*history({"add_bias": FLAT}))
    api.configure(**settings)
    propose(api, result("add_bias", 2.0))
    answer = ask_gate(api)
    assert answer["verdict"] == "pass"
    assert "Nothing got worse" not in answer["reason"]


def test_cases_that_are_absent_at_the_head_are_counted_as_lost(api):
    api.upload(*history({f"op{number:02}": FLAT for number in range(40)}))
    propose(api, *(result(f"op{number:02}") for number in range(3)))
    answer = ask_gate(api)
    assert (answer["verdict"], answer["lost"]) == ("pass", 37)
    assert answer["reason"].startswith("No slowdown is proven, but 37 series are lost (such as op")


def test_an_op_that_turns_unsupported_is_lost_only_at_first(api):
    long_gone = steps((1.0, BASE - 1), ("skipped", 2))
    api.upload(*history({"add_bias": FLAT, "conv": FLAT, "pool": long_gone}))
    skipped = ({"suite": "ops", "name": name, "status": "skipped"} for name in ("conv", "pool"))
    propose(api, result("add_bias"), *skipped)
    answer = ask_gate(api)
    assert answer["reason"] == "No slowdown is proven, but 1 series is lost (conv on h100)."
    assert by_name(answer, "lost") == {"add_bias": False, "conv": True, "pool": False}


def test_a_device_that_has_not_reported_has_lost_nothing_but_is_named(api):
    api.upload(*history({"add_bias": FLAT}), *history({"add_bias": FLAT}, device="pi5"))
    propose(api, result("add_bias"))
    assert ask_gate(api, require="pi5")["lost"] == 0
    compared = api.get("compare", base=sha(BASE), head=sha("head"))
    assert (compared["lost"], compared["reason"]) == (0, "The head has no results from pi5.")


def test_a_retired_device_is_not_waited_for(api):
    api.upload(*history({"add_bias": FLAT}), *history({"add_bias": FLAT}, device="pi5"))
    propose(api, result("add_bias"))
    api.send("PATCH", "devices", {"device": "pi5", "retired": True})
    answer = ask_gate(api, require="pi5")
    assert answer["verdict"] == "pass"
    assert "pi5 is retired" in answer["reason"]


def test_a_devices_mean_is_of_times_and_rates_alone(api):
    def results(time, rate, other):
        return [
            result("gemm", time),
            result("copy", rate, unit="GB/s"),
            result("gemm", other, unit="MB", metric="memory"),
            result("peak", other, control=True),
        ]

    api.upload(make_run(BASE, *results(1, 8, 1)))
    propose(api, *results(2, 1, 0.01))
    for answer in (ask_gate(api), api.get("compare", head=sha("head"), limit=1)):
        [device] = answer["devices"]
        assert (device["slowdown"], device["cases"]) == (pytest.approx(4), 2)


def test_the_short_answer_has_the_worst_200_and_counts_them_all(api):
    names = [f"op{number}" for number in range(230)]
    api.upload(*history(dict.fromkeys(names, steps((1.0, 12)))))
    slower = (result(name, 2 * 1.1**number) for number, name in enumerate(names[:210]))
    propose(api, *slower, *map(result, names[210:]))
    whole, short = ask_gate(api), ask_gate(api, rows="notable")
    assert short == whole | {"rows": whole["rows"][:200]}
    assert short["rows"][0]["series"]["name"] == "op209"
    assert (short["counts"]["regression"], sum(short["counts"].values())) == (210, 230)
    assert short["reason"].startswith("op209, op208 and 208 other cases got worse on h100")


def test_a_device_that_now_gives_wrong_results_is_not_called_faster(api):
    broken = steps((0.85, 3), ("wrong", 2))
    api.upload(*history({"dot4i": steps((1.0, 5))}), *history({"dot4i": broken}, device="rk3588"))
    [pair] = api.items("compare-devices", a="h100", b="rk3588")
    assert (pair["status_a"], pair["status_b"], pair["ratio"]) == ("ok", "wrong", None)
    for at in ("", sha(4)):
        query = {"a": "h100", "b": "rk3588", "commit": at}
        page = api.http.get("/p/ggml/compare-devices", params=query).text
        assert "ops/dot4i on rk3588 (wrong)" in page
        assert "faster" not in page


@pytest.mark.parametrize(
    ("fields", "value", "words"),
    [
        ({"unit": "MB", "metric": "memory"}, 1.5, "50% larger"),
        ({"unit": "KiB"}, 0.5, "2.0× smaller"),
        ({"unit": "B"}, 0.75, "25% smaller"),
        ({"unit": "GB/s"}, 0.8, "25% slower"),
        ({"unit": "J", "metric": "energy", "better": "lower"}, 1.5, "50% worse"),
    ],
)
def test_pages_and_incidents_use_words_that_fit_the_metric(api, fields, value, words):
    levels = steps((1.0, 12), (value, 6))
    api.upload(*(make_run(at, result("gemm", it, **fields)) for at, it in enumerate(levels)))
    assert words in api.incidents()[0]["summary"]
    assert words in api.http.get("/p/ggml/compare", params={"base": sha(11), "head": sha(12)}).text


def test_an_incident_of_times_and_sizes_is_not_called_slower(api):
    levels = {"gemm": steps((1.0, 12), (1.5, 6))}
    api.upload(*history(levels), *history(levels, unit="MB"))
    assert " worse on h100" in api.incidents()[0]["summary"]


def test_the_page_names_an_older_base_and_opens_with_the_first_sentence(api):
    api.upload(*history({"add_bias": FLAT, "conv": FLAT}, every=5), make_run(BASE, device="pi5"))
    api.push(map(commit, range(BASE + 1)), main=sha(BASE))
    propose(api, result("add_bias"))
    page = api.http.get("/p/ggml/compare", params={"head": sha("head")}).text
    assert "but 1 series is lost (conv on h100)." in page
    assert f'at <a class="sha" href="/p/ggml/commits/{sha(10)}">' in page


@pytest.mark.parametrize(
    ("path", "field"), [("compare", "base"), ("compare", "head"), ("compare-devices", "commit")]
)
def test_a_mistyped_commit_keeps_the_form(api, path, field):
    api.upload(make_run(0), make_run(0, device="pi5"))
    page = api.http.get(f"/p/ggml/{path}", params={field: "<mian>"})
    assert page.status_code == 404
    assert f'name="{field}" value="&lt;mian&gt;"' in page.text
    assert f'role="alert">{field.capitalize()}: ' in page.text


@pytest.mark.parametrize("at", [None, sha(0)])
def test_a_device_that_has_only_given_wrong_results_is_listed_as_faulty(api, at):
    api.upload(make_run(0, result("dot4i")))
    api.upload(make_run(0, {"suite": "ops", "name": "dot4i", "status": "wrong"}, device="rk3588"))
    answer = api.get("compare-devices", a="h100", b="rk3588", commit=at)
    [fault] = answer["faults"]
    assert (answer["items"], fault["series"]["device"], fault["status"]) == ([], "rk3588", "wrong")
