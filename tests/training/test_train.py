"""Training from Python, without the command line."""

import subprocess
import sys

import pytest

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.settings import make_settings
from splitrec.training.data.dataset import DataFiles
from splitrec.training.progress import Progress
from splitrec.training.train import train


@pytest.mark.slow
def test_train_writes_a_bundle_and_reports_only_through_progress(shop, tmp_path, capfd):
    reports, progress = [], Progress()
    progress.note = progress.stage = reports.append
    settings = make_settings(epochs=1, width=8, ignore_types=["return"])
    trained = train(DataFiles(shop.events, shop.items), tmp_path / "bundle", settings, progress=progress)

    bundle, rows = open_bundle(tmp_path / "bundle"), len(shop.events.read_bytes().splitlines()) - 1
    assert bundle.catalog.ids == trained.catalog.ids
    assert bundle.catalog.titles[bundle.catalog.index["tent"]] == "Tent"
    assert bundle.manifest.training["events"] == rows
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]
    assert reports[0] == "Reading the log"
    assert reports[1].startswith("Took the columns user = 'user'")
    assert "have the item 'NA'" in reports[2]
    assert reports[3].startswith(f"Read {rows:,} rows: 335 users")
    assert reports[4].startswith("No row has the type 'return'")
    assert reports[-1] == "Writing the bundle"
    assert capfd.readouterr() == ("", "")


def test_bad_input_fails_before_torch_is_imported(tmp_path):
    script = """
import sys
from splitrec.cli.app import app
from splitrec.model.errors import SplitrecError

for command in ("train no.csv --out bundle", "evaluate no.csv", "tune no.csv --out tuned.toml"):
    try:
        app(command.split())
    except SplitrecError as error:
        print(error, "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["no.csv: No such file or directory False"] * 3
