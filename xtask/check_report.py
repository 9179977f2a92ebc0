"""The page of `diff --report`, as Chromium lays it out. `cargo xtask report-tests` runs this."""

import json
import random
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "testdata/models"
TFPORT = ROOT / "target/debug/tfport"
MARKUP = "<img src=x onerror=alert(1)>"


def write_log(path: Path) -> None:
    """Clicks that follow the ranker's scores, in groups whose names are markup."""
    chance = random.Random(0)
    genres = ["drama", "sci-fi", "comedy", "polka"]
    rows = [
        {"user": chance.choice([7, 41, 3]), "genre": chance.choice(genres), "price": chance.uniform(0, 30)}
        for _ in range(20_000)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    scores = json.loads(subprocess.check_output([TFPORT, "run", MODELS / "ranker/model", "--feed", path]))["score"]
    for number, (row, [score]) in enumerate(zip(rows, scores, strict=True)):
        row |= {"click": chance.random() < score, "query": f"{MARKUP}{number // 20}"}
    path.write_text("\n".join(map(json.dumps, rows)))


def test_the_page_stands_alone_and_shows_every_part(tmp_path: Path) -> None:
    write_log(tmp_path / "log.jsonl")
    report = tmp_path / "gate.html"
    models = [MODELS / "ranker/model", MODELS / "ranker_shuffled/model"]
    flags = ["--feed", "log.jsonl", "--label", "click", "--group", "query", "--report", "gate.html", "--json"]
    result = subprocess.run([TFPORT, "diff", *models, *flags], cwd=tmp_path, capture_output=True, check=False)
    assert result.returncode == 1, result.stderr
    [auc] = [output["auc"] for output in json.loads(result.stdout)["outputs"] if "auc" in output]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events: list[str] = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(report.as_uri())
        assert events == [report.as_uri()]
        assert page.inner_text("h1") == "The new model fails"
        assert f"{auc['new']:.4f}" in page.inner_text("tr:has-text('AUC')")
        assert page.locator("td", has_text=MARKUP).count() == 20
        assert page.locator("h2:text('Unknown keys') + div td", has_text="genre").is_visible()
        for title in ("Score distribution", "Calibration"):
            chart = page.get_by_role("img", name=title).first
            frame = chart.bounding_box()
            for side in ("old", "new"):
                line = chart.locator(f"polyline.{side}").bounding_box()
                assert frame and line and 10 < line["width"] < frame["width"] and line["height"] < frame["height"]
        for width in (380, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.screenshot(path=ROOT / "target/report.png", full_page=True)
