"""The HTML viewer, driven in a headless browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from memefield.replays.export.tables import read_table
from memefield.replays.log.recording import Recording
from memefield.replays.selection.episode_index import LaneLog
from world.config.plan import Plan
from world.scenarios.loading import load_plan

DISABLED_FEATURES = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in DISABLED_FEATURES.split()]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def viewer_paths():
    """The path of every viewer written so far, by its command-line arguments."""
    return {}


@pytest.fixture
def open_viewer(browser, command, viewer_paths, tmp_path):
    """A function (run, *options) that opens the run's viewer offline and returns the page.

    A page error, console message, dialog or network request fails the test.
    """
    page, errors = browser.new_page(offline=True), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda payload: errors.append(payload))
    page.on(
        "request", lambda request: request.is_navigation_request() or errors.append(request.url)
    )

    def open_viewer(run, *options):
        path = viewer_paths.setdefault((run.path, *options), tmp_path / "replay.html")
        assert path.exists() or command("replay", run.path, *options, "--out", path)[0] == 0
        page.goto(path.as_uri())
        page.wait_for_selector(".board polygon")
        return page

    yield open_viewer
    page.close()
    assert not errors


def find_trace_step(run, predicate):
    """Return (trace, step index) of the first step in lane 0 that satisfies `predicate`."""
    log = LaneLog(Recording(run.path), 0)
    return next(
        (trace, index)
        for trace in log.sample_traces(3)
        for index, step in enumerate(trace.steps)
        if predicate(step)
    )


def open_at_step(open_viewer, run, predicate):
    trace, index = find_trace_step(run, predicate)
    page = open_viewer(run, *trace.format_options().split())
    page.locator("#seek").fill(str(index))
    return page, trace.steps[index]


def get_visible_texts(page, selector):
    return page.locator(f"{selector}:visible").all_inner_texts()


def test_keys_and_buttons_step_seek_and_play(open_viewer, minefield):
    log = LaneLog(Recording(minefield.path), 1)
    traces = (log.find_episode_trace(episode) for episode in range(30))
    trace = next(trace for trace in traces if len(trace.steps) > 6)
    page, last_index = open_viewer(minefield, *trace.format_options().split()), len(trace.steps) - 1
    indices_by_key = {
        "ArrowRight": 1,
        "End": last_index,
        "ArrowLeft": last_index - 1,
        "3": int(last_index * 0.3 + 0.5),
    }
    for key, index in (indices_by_key | {"Home": 0}).items():
        page.keyboard.press(key)
        step = trace.steps[index]
        expect(page.locator("#step")).to_have_text(f"step {index} of {last_index}")
        expect(page.locator(".message")).to_have_count(len(step.tick_messages.messages))
        assert get_visible_texts(page, ".annotations li") == (
            [annotation.text for annotation in step.annotations] or [trace.format_summary()]
        )
    for key in ("End", "ArrowLeft", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#step")).to_have_text(f"step {last_index} of {last_index}")
    expect(page.locator("#play")).to_have_text("Play")
    for button in ("#previous-step", "#previous-step", "#next-step"):
        page.click(button)
    assert get_visible_texts(page, ".tick") == [f"What happens in tick {trace.ticks[-1]}"]


def test_board_has_axes_a_legend_and_layers_that_can_be_hidden(open_viewer, minefield):
    page, _ = open_at_step(open_viewer, minefield, lambda step: step.picture["predictions"])
    assert (
        page.locator(".board [data-layer=axes]").all_text_contents() == [*map(str, range(12))] * 2
    )
    assert {"target", "advised move", "predicted capture"} <= {
        *get_visible_texts(page, "#legend li")
    }
    assert "advice that did not arrive" not in get_visible_texts(page, "#legend li")
    for layer in ("sonar", "advice", "predictions", "moves"):
        shapes = page.locator(f".board [data-layer={layer}]")
        assert shapes.count()
        page.keyboard.press(layer[0])
        expect(shapes).to_have_count(0)


def test_lost_question_is_marked_and_listed_once_with_labels(open_viewer, lossy):
    def find_lost_ask(step):
        return next(
            (ask for ask in step.tick_messages.get_sent("ask") if ask.event == "lost"), None
        )

    page, step = open_at_step(open_viewer, lossy, find_lost_ask)
    ask = find_lost_ask(step)
    assert page.locator(".board [data-layer=lost]").count()
    item = page.locator(".message", has_text=f"ask{ask.sender} → {ask.receiver}")
    item.click()  # fails unless exactly one element matches
    assert all(phrase in item.inner_text() for phrase in ("lost", "legal moves: ", "target: "))


def test_fitness_messages_collapse_into_one_annotation(open_viewer, minefield):
    page, _ = open_at_step(
        open_viewer, minefield, lambda step: len(step.tick_messages.get_sent("fitness")) == 6
    )
    assert page.inner_text(".annotations").count("fitness") == 1
    page.click(".annotations summary")
    assert page.inner_text(".annotations").count("fitness") == 7


def test_slider_marks_outcomes_and_advice_and_clicking_a_marker_seeks(open_viewer, minefield):
    trace, index = find_trace_step(
        minefield,
        lambda step: any("captures nav" in annotation.text for annotation in step.annotations),
    )
    page = open_viewer(minefield, *trace.format_options().split())
    advised = sum(bool(step.tick_messages.get_delivered_advice()) for step in trace.steps)
    expect(page.locator("#marks .advice")).to_have_count(advised)
    page.locator("#marks [title*='captures nav']").first.click()
    expect(page.locator("#step")).to_contain_text(f"step {index} ")


@pytest.mark.parametrize("run", ["minefield", "attack"], indirect=True)
def test_the_sample_is_filtered_by_outcome_and_by_advice(open_viewer, run):
    page, episodes = open_viewer(run), read_table(run.path, "episodes", lane=0)
    sample_size, episode_count = (
        len(get_visible_texts(page, "#episodes button")),
        episodes.n_unique(["stage", "episode"]),
    )
    assert re.match(
        rf"A sample: {sample_size} \D+ {episode_count} .* 1 of \d lanes", page.inner_text("#sample")
    )
    steps = read_table(run.path, "steps", lane=0).filter(board=0)
    _, *names = (text.split()[-2] for text in get_visible_texts(page, "#filters button"))
    assert set(names) == set(steps["outcome"].drop_nulls()) - {"moving"} | {"advice"}
    for name in names:
        page.keyboard.press("o")
        titles, count = set(), min(len(get_visible_texts(page, "#episodes button")), 3)
        for _ in range(count):
            page.keyboard.press("ArrowDown")
            if name == "advice":
                assert page.locator("#marks .advice").count()
            else:
                assert f": {name}" in page.inner_text(".summary")
            titles.add(page.inner_text(".title"))
        assert len(titles) == count


def test_space_activates_the_focused_filter_button(open_viewer, minefield):
    page = open_viewer(minefield)
    chip = page.locator("#filters button").last
    chip.press("Space")
    expect(chip).to_have_attribute("aria-pressed", "true")
    expect(chip).to_be_focused()
    expect(page.locator("#play")).to_have_text("Play")


def test_view_state_survives_reload_and_back_returns_to_the_previous_episode(
    open_viewer, minefield
):
    page = open_viewer(minefield)

    def get_view_state():
        return [
            get_visible_texts(page, selector)
            for selector in (".title", ".tick", "nav [aria-pressed=true]")
        ]

    for key in ("o", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    first_state = get_view_state()
    page.click("#early-late")
    page.keyboard.press("ArrowRight")
    second_state = get_view_state()
    early, late = (int(title.split()[-1]) for title in second_state[0])
    assert early < 5 < 25 < late
    page.reload()
    page.wait_for_selector(".board polygon")
    assert get_view_state() == second_state
    page.go_back()
    expect(page.locator(".title:visible")).to_have_text(first_state[0])
    assert get_view_state() == first_state
    page.goto(page.url.split("#")[0] + "#episode=none&tick=x&filter=constructor")
    expect(page.locator("#step")).to_contain_text("step 0 ")


@pytest.fixture(scope="module")
def two_methods(play):
    settings = {"seeds": "0-1", "episodes": 12, "predator.drill_episodes": 50}
    return play(Plan([load_plan(name, settings).scenarios[0] for name in ("etl", "conv")]))


@pytest.mark.parametrize("compared", ["lanes", "runs"])
def test_two_methods_are_shown_from_the_same_initial_state(
    open_viewer, two_methods, minefield, conv_run, compared
):
    page = (
        open_viewer(two_methods) if compared == "lanes" else open_viewer(minefield, conv_run.path)
    )
    for _ in range(4):
        left_title, right_title = (title.split(", ") for title in get_visible_texts(page, ".title"))
        assert (left_title[0][:3], right_title[0], left_title[-1]) == (
            "etl",
            "conv",
            right_title[-1],
        )
        left, right = (
            board.locator("[data-layer=mines], [data-layer=navigators]").evaluate_all(
                "shapes => shapes.map((shape) => shape.outerHTML)"
            )
            for board in page.locator(".board").all()
        )
        assert left == right != []
        expect(page.locator("#match-note")).to_be_visible()
        page.keyboard.press("ArrowUp")


def test_phone_layout_has_the_episode_selector_above_a_legible_board(open_viewer, minefield):
    page = open_viewer(minefield)
    page.set_viewport_size({"width": 390, "height": 844})
    page.select_option("#episode", index=2)
    assert page.inner_text(".title").endswith(
        get_visible_texts(page, "#episode")[0].split("\n")[2].split(":")[0]
    )
    board = page.locator(".board:visible").bounding_box()
    assert page.locator("#episode").bounding_box()["y"] < board["y"] < 844 - board["height"]
    assert page.locator(".board [data-layer=axes]").first.bounding_box()["height"] >= 10
    page.click("#early-late")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_markup_in_labels_and_messages_shows_as_text(open_viewer, custom):
    page, label = open_viewer(custom, "--episode", 1), custom.read_summary()["lanes"][0]["label"]
    assert page.text_content("#name") == label
    assert page.text_content(".title").startswith(label)
    assert "gossip: {'say': '<b>hello</b>'" in page.inner_text(".annotations")
    assert page.locator("img, .annotations b").count() == 0
