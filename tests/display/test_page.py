"""report.html, in Chromium."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from own_experiment import EXPERIMENT, OBJECTIVE
from playwright.sync_api import expect, sync_playwright
from support import train_all, weights, write_table

import runner
from runner.display import report
from runner.display.web import run_panels
from runner.store import folders
from runner.store.plan import Plan

pytestmark = pytest.mark.usefixtures("blank_pictures")

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
WATCHED = "dialog", "pageerror", "request"
NASTY = "<b>x</b><img src=x onerror=alert(1)></script>$a_{1$"

# Each drawn line's colour, and places on the screen that lie between its points.
ALONG_LINES = """lines => lines.map(line => [line.style.stroke, [0.25, 0.5, 0.85].map(share => {
    const point = line.getPointAtLength(share * line.getTotalLength());
    const {x, y} = point.matrixTransform(line.getScreenCTM());
    return [x, y];
})])"""


@pytest.fixture(scope="module")
def tab():
    """One for all tests, as a new one costs as much as loading a page does."""
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page()


@pytest.fixture
def visit(tab):
    """Opens a page, and checks afterwards that it raised nothing and fetched nothing."""
    events = []

    def note(event):
        if not getattr(event, "url", "").startswith(("file:", "data:")):
            events.append(event)

    def go(path):
        tab.goto(Path(path).absolute().as_uri())
        tab.locator(".run .main-svg").first.wait_for()
        return tab

    tab.set_viewport_size({"width": 1400, "height": 2000})
    for kind in WATCHED:
        tab.on(kind, note)
    yield go
    tab.goto("about:blank")
    for kind in WATCHED:
        tab.remove_listener(kind, note)
    assert events == []


def page_of(cli, *folders):
    status, out, err = cli("report", *folders)
    assert status == 0, err
    return out.split()[-1]


def column(page, index, table=".ranking"):
    return page.locator(f"{table} tbody td:nth-child({index})").all_inner_texts()


def traces(page, title):
    plot = page.locator(".run figure", has_text=title).locator(".plot")
    return plot.evaluate("plot => plot.data.map(({x, y}) => [x, y])")


def test_a_run_is_chosen_by_table_slider_or_chart_and_scrubbed(visit, cli):
    runs = train_all("task=linear", "loss=mse", "train.epochs=20", "optimizer.lr=0.01,0.1,0.5,2")
    page = visit(page_of(cli, runs[0].folder.parent))

    def assert_shows(run):
        assert page.locator(".about h2").inner_text() == f"optimizer.lr={run.lr:g}"
        assert run.explanation[0] in page.locator(".diagnosis").inner_text()
        assert traces(page, "Loss at rate")[0][1] == pytest.approx(run.history["train_loss"])

    assert_shows(runs[2])
    page.locator(".ranking tr", has_text="diverged").click()
    assert_shows(runs[3])
    assert page.get_by_text("No fit: diverged").is_visible()
    page.get_by_label("learning rate").fill("0")
    assert_shows(runs[0])
    page.wait_for_timeout(300)  # for the overview to follow
    page.locator(".overview .point").nth(1).hover(force=True)
    page.locator(".hovertext", has_text="optimizer.lr: 0.1").wait_for(timeout=3000)
    page.mouse.down()
    page.mouse.up()
    assert_shows(runs[1])

    x, y = traces(page, "The fit")[-1]
    assert y == pytest.approx(np.polyval(weights(runs[1]), x), abs=1e-5)
    page.get_by_label("epoch", exact=True).fill("3")
    at_3 = [runs[1].history[name][3] for name in ("weight/x", "bias")]
    x, y = traces(page, "The fit after 3 epochs")[-1]
    assert y == pytest.approx(np.polyval(at_3, x), abs=1e-5)
    assert np.ravel(traces(page, "The path")[-1]) == pytest.approx(at_3)

    assert "shows rows of your data" not in page.inner_text("body")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_a_click_anywhere_on_a_line_chooses_its_run_and_keeps_the_zoom(visit, cli):
    runs = train_all("task=multivariate", "train.epochs=3", "optimizer.lr=0.003,0.01,0.03")
    page = visit(page_of(cli, runs[0].folder.parent))
    plot = page.locator(".overview figure", has_text="The loss of every run")
    plot.locator(".js-line").first.wait_for(state="attached")
    points = plot.locator(".js-line").evaluate_all(ALONG_LINES)[:3]
    colours = plot.locator(".legend i").evaluate_all("all => all.map(each => each.style.color)")
    for share in range(3):
        for colour, along in points:
            rate = runs[colours.index(colour)].lr
            page.mouse.move(*along[share])
            expect(plot.locator(".tip")).to_contain_text(f"optimizer.lr: {rate}\n")
            page.mouse.click(*along[share])
            expect(page.locator(".about h2")).to_have_text(f"optimizer.lr={rate}")
            page.wait_for_timeout(350)  # or two clicks would be a double click

    box = plot.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 200, steps=3)
    page.mouse.up()
    page.locator(".ranking tbody tr").nth(1).click()
    page.wait_for_timeout(500)
    low, high = plot.locator(".plot").evaluate("plot => plot._fullLayout.xaxis.range")
    assert 0 < low < high < 2
    chosen = page.locator(".about h2").inner_text()
    page.reload()
    expect(page.locator(".about h2")).to_have_text(chosen)


def test_a_fold_has_its_own_score_and_a_phone_shows_the_choice(visit, cli):
    runs = train_all("task=multivariate", "train.epochs=2", "dataset.folds=3", "dataset.fold=0,1,2")
    page = visit(page_of(cli, runs[0].folder.parent))
    page.set_viewport_size({"width": 360, "height": 640})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    worst = max(runs, key=lambda run: run.score())
    page.locator(".overview .point").nth(2).hover(force=True)
    fold = worst.values["dataset.fold"]
    said = f"dataset.fold: {fold}val_loss: {worst.score():.6g}"
    expect(page.locator(".hovertext")).to_have_text(said)
    page.mouse.down()
    page.mouse.up()
    link = page.get_by_role("button", name=f"dataset.fold={fold}")
    expect(link).to_be_in_viewport()
    link.click()
    expect(page.locator(".about h2")).to_be_in_viewport()


def test_an_overshoot_replays_and_a_replay_goes_on_from_a_pause(visit, cli):
    (run,) = train_all("task=linear", "loss=mse", "optimizer.lr=5")
    page = visit(page_of(cli, run.folder))
    page.get_by_label("epoch", exact=True).fill("2")
    assert traces(page, "Diverging")[2][0] == pytest.approx(run.history["weight/x"][:3])
    x, y = traces(page, "The fit after 2 epochs")[-1]
    assert y == pytest.approx(np.polyval([run.history[n][2] for n in ("weight/x", "bias")], x))
    page.get_by_label("Replay").click()
    assert int(page.get_by_label("epoch", exact=True).input_value()) >= 2
    expect(page.get_by_label("epoch", exact=True)).to_have_value("3")


def test_a_users_experiment_opens_on_its_score_and_shows_its_own_curves(visit):
    Path("mine.py").write_text(EXPERIMENT)
    run = runner.run(*OBJECTIVE)
    report.draw(run.folder, Plan.read(run.folder), page=True)
    page = visit(run.folder / "report.html")
    size, loss = run.metrics["val_size"], run.metrics["val_loss"]
    headline = f"On the validation rows: size {size:.4g}, loss {loss:.4g}."
    assert page.locator(".verdict p").first.inner_text() == headline
    x, y = traces(page, "size by step")[1]
    assert x == [0, 5, 10] and y == pytest.approx(run.history["val_size"])
    assert not any(word in page.inner_text("body") for word in ("guess", "epoch", "fit"))


def test_side_by_side_shows_that_the_data_changed_and_what_auto_chose(cli):
    x, runs = np.linspace(0, 1, 30), []
    adam = "model=mlp", "optimizer=adam", "optimizer.lr=auto", "train.epochs=20"
    for name, y in {"a": x, "b": np.sin(9 * x)}.items():
        table = write_table("t.csv", x=x, z=np.cos(3 * y), y=y)
        runs.append(runner.run(*table, *adam, f"hydra.run.dir={name}"))
    html = Path(page_of(cli, "a", "b")).read_text("utf-8")
    assert "<td>the data (checksum)" in html
    assert "<td>optimizer.lr" + "".join(f"<td>{run.lr:.10g} (auto)" for run in runs) in html


def test_a_study_is_titled_by_its_name_and_each_picture_has_a_caption(visit):
    sweep = runner.sweep("experiment=overfitting", "train.epochs=5", "seed=0")
    page = visit(sweep.folder / "report.html")
    assert page.title() == page.locator("h1").inner_text() == "Overfitting"
    captions = page.locator(".lesson figcaption").all_inner_texts()
    assert len(captions) == 6 and all(captions) and "held-out" not in page.inner_text("body")


def test_the_trend_is_said_in_whole_sentences_and_its_points_choose_runs(visit):
    sweep = runner.sweep("experiment=rate_and_width")
    page, trend = visit(sweep.folder / "report.html"), sweep.verdict["rate_trend"]
    said = page.locator(".verdict p").all_text_contents()
    assert any(f"{trend['exponent']:.2f}" in line and line.endswith(").") for line in said)
    for place, part in ((1, ".lesson"), (2, ".overview")):  # after the predicted point
        points = page.locator(f"{part} figure", has_text="The best rate against").locator(".point")
        points.nth(place).hover(force=True)
        hidden = f"model.hidden: [{4 << place},{4 << place}]"
        expect(page.locator(f"{part} .hovertext")).to_contain_text(hidden)
        page.mouse.down()
        page.mouse.up()
        expect(page.locator(".about h2")).to_contain_text(hidden.replace(": ", "="))


def test_users_text_stays_text_and_the_page_says_that_it_has_their_rows(visit, real_pictures):
    x = np.linspace(0, 1, 30)
    table = write_table("t.csv", **{NASTY: x, "y": np.where(np.sin(9 * x) > 0, NASTY, "no")})
    sweep = runner.sweep(*table, "optimizer.lr=logspace(1e-4,10,6)", "train.epochs=30")
    page = visit(sweep.folder / "report.html")
    assert page.locator("body b, body img").count() == 0
    assert page.locator(".run .xtitle").nth(1).text_content().startswith(NASTY[:40])
    assert page.locator(".tables td", has_text=NASTY).count() == 2  # a weight and a class
    counts = (
        page.locator(".tables .card", has_text="Confusion").locator("td + td").all_inner_texts()
    )
    assert list(map(int, counts)) == np.ravel(sweep.best.confusion).tolist()
    assert "shows rows of your data" in page.inner_text("body")
    for name in sweep.best.metrics:
        assert page.get_by_role("button", name=name, exact=True).count() == 1
    for descending in (False, True):
        page.get_by_role("button", name="optimizer.lr").click()
        rates = list(map(float, column(page, 3)))
        assert len(rates) == 6 and rates == sorted(rates, reverse=descending)


def test_each_dataset_has_its_own_winner_and_repeats_are_grouped(visit, cli):
    swept = "dataset=moons,circles", "optimizer.lr=0.01,0.1", "seed=0,1"
    sweep = runner.load(train_all("task=moons", "train.epochs=3", *swept)[0].folder.parent)
    page = visit(page_of(cli, sweep.folder))
    assert column(page, 1) == ["1", "2", "1", "2"] and page.locator("tr.winner").count() == 2
    said = page.locator(".verdict p").all_text_contents()
    assert len(said) > 3 and all(
        " ".join(line.split()) in " ".join(str(sweep).split()) for line in said
    )
    assert page.locator("pre").text_content() == str(sweep)


def test_folders_side_by_side(visit, cli):
    for place, rate in (("a", 0.1), ("b", 0.2), ("c", 9)):
        (run,) = train_all("task=linear", "loss=mse", "train.epochs=20", f"optimizer.lr={rate}")
        shutil.copytree(run.folder, f"{place}/out/best")
    page = visit(page_of(cli, "a/out/best", "b/out/best", "c/out/best", "a/out/../out/best"))
    names = ["a/out/best", "b/out/best", "c/out/best"]
    assert column(page, 1, ".folders") == names and column(page, 5, ".folders")[2] == "diverged"
    cells = page.locator(".differences td").all_inner_texts()
    assert [cell.strip() for cell in cells] == ["optimizer.lr", "0.1", "0.2", "9"]
    assert all(name in page.locator("#overview .legend").inner_text() for name in names)
    page.locator(".folders tr", has_text="c/out/best").click()
    assert page.locator(".verdict:visible").inner_text().startswith("Diverged")


def test_a_pattern_may_match_earlier_pages_and_a_folder_may_be_read_only(cli, monkeypatch):
    for task in ("linear", "plane"):
        runner.run(f"task={task}", "train.epochs=2")
    Path("outputs/plane/notes.txt").write_text("mine")
    first = page_of(cli, *Path("outputs").glob("*/*"))
    assert page_of(cli, *Path("outputs").glob("*/*")) != first

    (folder,), locked = Path("outputs/linear").iterdir(), folders.locked

    def read_only(path):  # permissions do not bind root
        if path == folder:
            raise OSError(errno.EROFS, "Read-only file system")
        return locked(path)

    monkeypatch.setattr(folders, "locked", read_only)
    assert page_of(cli, folder).startswith("outputs/reports")


def test_runs_beside_the_winner_show_their_own_counts_model(visit):
    x = np.linspace(0, 2, 40)
    table = write_table("t.csv", x=x, y=np.exp(2 * x).round())
    settings = "loss=poisson", "train.epochs=10", "train.log_every=1", "optimizer.weight_decay=0"
    runs = train_all(*table, *settings, "optimizer.lr=0.001,0.002,0.004")
    folder = runs[0].folder.parent
    report.draw(folder, Plan.read(folder))
    page = visit(folder / "report.html")
    for place, run in enumerate(runs[:2]):
        page.get_by_label("learning rate").fill(str(place))
        page.get_by_label("epoch", exact=True).fill("3")
        inputs, means = traces(page, "The fit after 3 epochs")[-1]
        at_3 = [run.history[name][3] for name in ("weight/x", "bias")]
        assert means == pytest.approx(np.exp(np.polyval(at_3, inputs)), rel=1e-4)


def test_a_page_without_room_names_the_command_for_a_runs_charts(visit, cli, monkeypatch):
    monkeypatch.setattr(run_panels, "_MOST_CHARTED_RUNS", 1)
    slow, _ = train_all("task=linear", "train.epochs=2", "optimizer.lr=0.001,0.01")
    page = visit(page_of(cli, slow.folder.parent))
    page.get_by_label("learning rate").fill("0")
    assert page.locator(".run figure").count() == 0
    assert page.locator(".diagnosis code").last.inner_text().endswith(slow.folder.name)
