"""The simulated lab in Chromium and Firefox, served by a real server under a path prefix."""

from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import httpx
import pytest

from opwatch.cli.demo import fill_with_lab
from opwatch.demo import lab
from opwatch.services.access import tokens
from opwatch.settings import Settings
from opwatch.store.schema import open_database
from support import firefox, needs
from support.api import Api, make_run, result
from support.pages import HOME, data, tell_story
from support.processes import ServerProcess

PREFIX = "/perf"
MARKUP = "<b>x</b><img src=x>'\"&lt;%{y}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    url = f"sqlite:///{folder}/opwatch.db"
    with closing(open_database(url)) as database:
        fill_with_lab(database, Settings(database_url=url))
        with database.write() as db:
            token = tokens.create(db, "tester", "admin")
    server = ServerProcess(url, folder / "server.log", env={"OPWATCH_ROOT_PATH": PREFIX})
    root, headers = server.url + PREFIX, {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=root, headers=headers, timeout=60) as http:
        home = f"{root}/p/{lab.PROJECT}"
        [incident] = http.get(
            f"{home}/incidents?format=json&device=sim-b200&kind=regression"
        ).json()["items"]
        api = Api(http, server.wait_for_analysis)
        yield SimpleNamespace(root=root, home=home, token=token, api=api, **incident)
    server.stop()


@pytest.fixture
def page(browser, site):
    """It fails a test in which the console shows an error, or a request leaves the prefix."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(f"{site.root}/") or faults.append(r.url))
        yield page
    assert faults == []


def point(page, series, x):
    """Where on the screen a point of the first chart is."""
    chart = page.wait_for_selector(".chart[data-drawn]")
    script = """(chart, [series, x]) => {
        const trace = chart.data.find((each) => each.name === series);
        const { xaxis, yaxis } = chart._fullLayout, box = chart.getBoundingClientRect();
        return [
            box.x + xaxis._offset + xaxis.d2p(x),
            box.y + yaxis._offset + yaxis.d2p(trace.y[trace.x.indexOf(x)]),
        ];
    }"""
    return chart.evaluate(script, [series, x])


def hover(page, series, x, words):
    page.mouse.move(*point(page, series, x), steps=2)
    return page.wait_for_selector(f".hovertext:has-text('{words}')").text_content()


def test_from_the_overview_to_an_incident_its_chart_a_comparison_and_triage(page, site):
    page.goto(site.home)
    page.wait_for_selector(".chart[data-drawn]")
    page.get_by_role("link", name="31% slower on sim-b200").click()
    assert "launch element-wise kernels" in page.get_by_role("group", name="Commits").inner_text()
    incident = page.url

    page.get_by_role("link", name="Open the timeline").click()
    page.wait_for_url("**/cases/*")
    assert "temperature_c" in hover(page, "sim-b200 cuda", lab.SLOW_LAUNCH, "with PDL")
    (left, top), (right, _) = (point(page, "sim-b200 cuda", lab.SLOW_LAUNCH + n) for n in (-9, 9))
    page.mouse.move(left, top)
    page.mouse.down()
    page.mouse.move(right, top, steps=4)
    page.mouse.up()
    page.wait_for_selector("#selection button:focus")
    page.keyboard.press("Enter")
    differences = page.get_by_role("group", name="Differences").inner_text()
    assert all(word in differences for word in ("add_bias", "gelu_erf", "Regression"))

    page.goto(incident)
    page.get_by_role("link", name="Sign in to triage").click()
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    page.locator("select[name=state]").select_option("acknowledged")
    page.get_by_label("Note").fill("Looking at the launch order.")
    page.get_by_role("button", name="Save and go on").click()
    page.get_by_role("button", name="Undo").wait_for()
    page.get_by_role("link", name="Previous").click()
    page.wait_for_selector(".events :text('Looking at the launch order.')")
    assert site.api.get(f"incidents/{site.incident['id']}", lab.PROJECT)["state"] == "acknowledged"
    assert page.evaluate("document.cookie") == ""


def test_two_shift_clicks_zoom_and_a_click_opens_the_run(page, site):
    series = site.incident["changes"][0]["series"]
    page.goto(f"{site.home}/cases/{series['case']}?series={series['id']}&last=50")
    page.keyboard.down("Shift")
    for x, field in ((lab.COMMITS - 30, "base"), (lab.COMMITS - 10, "head")):
        hover(page, "sim-b200 cuda", x, lab.graph().commits[x].sha[:7])
        page.mouse.click(*point(page, "sim-b200 cuda", x))
        assert page.input_value(f"#selection [name={field}]") == lab.graph().commits[x].sha
    page.keyboard.up("Shift")
    page.get_by_role("button", name="Zoom in").click()
    page.wait_for_url("**from=*")

    x = lab.COMMITS - 20
    hover(page, "sim-b200 cuda", x, "sim-b200")
    assert page.locator(".scatterlayer .point").count() == 21
    page.mouse.click(*point(page, "sim-b200 cuda", x))
    page.wait_for_url(f"**/runs/simulated-sim-b200-{x}")


def ask(page, site, question):
    page.goto(site.home)
    page.get_by_role("link", name=question).click()
    page.wait_for_selector(".chart[data-drawn]")
    return page.locator("main").inner_text()


def test_each_question_is_answered_one_click_from_the_overview(page, site):
    report = ask(page, site, "What changed between releases?")
    assert all(words in report for words in ("v2.0 against v1.1", "driver 580.159 → 590.44"))
    assert "None of them is credited to the code" in ask(page, site, "All scores")
    assert "Share of each device's peak" in ask(page, site, "How near the limit are we?")
    assert page.locator("td .cell i").count() > 50

    ask(page, site, "Which benchmarks can I trust?")
    noisiest = page.locator("tr.noisy").first.inner_text()
    assert all(words in noisiest for words in ("rms_norm", "sim-rk3588"))

    ask(page, site, "Where do we stand on every device?")
    look = "cell => ['background', 'boxShadow'].map((name) => getComputedStyle(cell)[name]).join()"
    states = ("plain", "wrong", "failed", "skipped", "stale")
    assert len({page.locator(f"td .cell.{state}").first.evaluate(look) for state in states}) == 5
    page.locator("select[name=show]").select_option(f"backend:{lab.RIVAL}")
    page.get_by_role("heading", name="Speed-up over backend torch").wait_for()


def test_a_loss_at_some_sizes_is_in_view_on_a_curve_and_its_point_opens_the_timeline(page, site):
    ask(page, site, "At what size do we lose?")
    page.get_by_role("link", name="Against v1.1").click()
    page.wait_for_url("**commit=v1.1")
    chart = page.wait_for_selector("[aria-label='The speed-up at each size'][data-drawn]")
    low, high = (10**end for end in chart.evaluate("chart => chart._fullLayout.yaxis.range"))
    ratios = chart.evaluate("chart => chart.data.find((line) => line.name == 'sim-h100 cuda').y")
    assert ratios == pytest.approx([1, 1, 1, 1 / 1.4, 1 / 1.4], rel=0.03)
    assert low < min(ratios) < max(ratios) < high

    page.mouse.move(*point(page, "sim-orin cuda", 16384), steps=2)
    page.wait_for_selector(".hovertext:has-text('of peak bandwidth')")
    page.mouse.click(*point(page, "sim-orin cuda", 16384))
    page.wait_for_url("**/cases/*")
    assert all(words in page.locator("main").inner_text() for words in ("cols=16384", "GB/s"))


def test_after_back_the_controls_name_what_the_page_shows(page, site):
    page.goto(f"{site.home}/trends?device=sim-b200&q=gelu")
    page.get_by_label("Search").fill("add")
    page.locator("select[name=device]").select_option("sim-rtx4090")
    page.wait_for_url("**device=sim-rtx4090*")
    page.go_back()
    page.wait_for_selector(".chart[data-drawn]")
    assert [page.input_value(f"[name={name}]") for name in ("device", "q")] == ["sim-b200", "gelu"]


def test_the_labels_of_commits_that_lie_close_together_do_not_overprint(page, site):
    labels = [f"nightly-{number:06}" for number in range(100)]
    graph = [{"sha": label, "parents": labels[at - 1 : at]} for at, label in enumerate(labels)]
    site.api.send("POST", "commits", {"commits": graph}, "sparse")
    site.api.upload(*(make_run(graph[at], project="sparse") for at in (0, 40, 50, 60, 99)))
    page.goto(f"{site.root}/p/sparse/trends")
    page.wait_for_selector(".chart[data-drawn]")
    boxes = [label.bounding_box() for label in page.locator(".chart .xtick text:visible").all()]
    assert boxes
    assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))


@pytest.mark.parametrize("width", [1280, 390])
def test_the_heat_map_shows_every_device(page, site, width):
    measured = [
        result(backend=name, variant="release-lto") for name in ("ggml-cuda", "ggml-vulkan")
    ]
    for node in range(8):
        device = f"lab3-node{node}-NVIDIA-H100-80GB-HBM3"
        site.api.post_run(make_run(0, *measured, device=device, project="wide")).raise_for_status()
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{site.root}/p/wide")
    boxes = [cell.bounding_box() for cell in page.locator(".heat .cell").all()]
    assert len(boxes) == 16
    assert max(box["x"] + box["width"] for box in boxes) < width


def test_small_charts_are_drawn_as_they_scroll_into_view(page, site):
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(f"{site.home}/trends")
    page.wait_for_selector(".chart[data-drawn]")
    last = page.locator(".chart").last
    assert last.get_attribute("data-drawn") is None
    last.scroll_into_view_if_needed()
    last.locator(".js-line").first.wait_for(state="attached")


def test_uploaded_markup_stays_text_in_pages_and_in_plotly(page, site):
    tell_story(site.api, devices=(MARKUP, "h100"), cases=(MARKUP, "concat"))
    case = data(site.api.http, HOME)["cases"]["items"][0][0]["series"]["case"]
    across = ("/compare-devices", "/report", "/scores", "/noise", "/matrix")
    for path in ("", "/incidents/1", *across, "/runs/run-0-30", f"/cases/{case}"):
        response = page.goto(site.root + HOME + path)
        assert "script-src 'self';" in response.headers["content-security-policy"]
        assert MARKUP in page.locator("main").inner_text()
        assert page.locator("main img, script:not([src])").count() == 0
    name = page.wait_for_selector(".chart[data-drawn]").evaluate(
        "chart => chart.data.find((trace) => trace.customdata).name"
    )
    assert MARKUP in hover(page, name, 36, "Change 36")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_pages_fit_the_screen_and_have_no_serious_axe_findings(page, site, scheme, width):
    axe = needs.module("axe_playwright_python.sync_playwright", "make setup").Axe()
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 700})
    incident, case = site.incident, site.incident["changes"][0]["series"]["case"]
    page.goto(f"{site.root}/sign-in")
    page.context.add_cookies([{"name": "opwatch_token", "value": site.token, "url": site.root}])
    paths = [
        *("", "/incidents?state=all", f"/incidents/{incident['id']}", "/trends?q=gelu"),
        *(f"/cases/{case}?last=50", f"/compare?head={incident['first_bad']}", "/compare-devices"),
        *(f"/commits/{incident['first_bad']}", "/runs/simulated-sim-b200-200"),
        *("/devices/sim-rtx4090", "/lab", "/report", "/scores", "/noise?device=sim-rk3588"),
        *("/matrix", "/matrix?show=backend:torch", "/curves?commit=&commit=v1.1"),
    ]
    findings = []
    for address in (page.url, f"{site.root}/", *(site.home + path for path in paths)):
        page.goto(address)
        findings += [
            (address, violation["id"], violation["nodes"][0]["html"])
            for violation in axe.run(page).response["violations"]
            if violation["impact"] in ("serious", "critical")
        ]
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address
    assert findings == []


def test_on_a_phone_triage_starts_on_the_first_screen(page, site):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(f"{site.home}/incidents/{site.incident['id']}")
    page.wait_for_selector(".chart[data-drawn]")
    assert page.locator("#triage").bounding_box()["y"] < 844


@pytest.mark.slow
def test_firefox_draws_the_charts_and_sends_the_forms(site, tmp_path):
    incident, case = site.incident["id"], site.incident["changes"][0]["series"]["case"]
    with firefox.launch(tmp_path) as tab:
        for path in ("/trends?q=gelu", f"/cases/{case}", "/report", f"/incidents/{incident}"):
            tab.open(site.home + path)
            assert tab.width(".chart[data-drawn] .scatterlayer") > 100, path
        tab.click("#triage a")
        tab.type("[name=token]", site.token)
        tab.click("main button")
        tab.type("#triage [name=assignee]", "fox")
        tab.click("#triage .primary")
        assert "you set the assignee to fox" in tab.text(".saved")
        assert tab.errors() == []

        # An error that the page's own script throws would have been seen.
        tab.run("window.setTimeout(window.Plotly.newPlot, 0, 'nowhere')")
        tab.open(site.home + "/policy")
        assert "nowhere" in "".join(tab.errors())
    assert site.api.get(f"incidents/{incident}", lab.PROJECT)["assignee"] == "fox"
