"""The tutorial's own commands and pages, from an empty folder to a counted purchase."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from harness.servers import free_port, running, wait_until
from tests.support.commands import assert_fails, splitrec
from tests.support.replies import ok, stored
from tests.support.web import serving_folder


@pytest.mark.slow
def test_the_tutorial_leads_to_a_widget_and_a_counted_purchase(page, tmp_path):
    def blocks(language):
        text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
        text = text.replace(":8000", f":{port}").replace("https://shop.example", site)
        return re.findall(rf"```{language}\n(.*?)\n```", text, re.DOTALL)

    def run(script, program="sh"):
        script = script.replace("curl ", "curl -sSf ")
        flags = "-ec" if program == "sh" else "-c"
        return subprocess.check_output([program, flags, script], cwd=tmp_path, text=True, env=variables)

    port = free_port()
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    variables |= {"SPLITREC_PORT": str(port), "SPLITREC_URL": f"http://127.0.0.1:{port}"}
    variables |= {"SPLITREC_EPOCHS": "1", "SPLITREC_SET": "width=8 ranker=false"}
    run("splitrec demo --files .")
    assert_fails(splitrec("demo", "--files", tmp_path), "is not replaced")
    shutil.copy(ROOT / "client-js/splitrec.js", tmp_path)
    with serving_folder(tmp_path) as site:
        _, start, load, train, save, purchase, results = blocks("sh")
        exports, _, serve = start.rpartition("\n")
        variables = dict(line.split("=", 1) for line in run(f"{exports}\nenv").splitlines())
        with running(serve.split(), port, cwd=tmp_path, **variables) as server:
            server.headers["Authorization"] = f"Bearer {variables['SPLITREC_KEY']}"
            run("\n".join([load, train, save]))
            wait_until(lambda: ok(server.get("/model"))["id"] != "untrained", "the model")

            ok(server.put("/items", json={"item": "tent", "url": "/tent.html", "title": "<b>Tent</b>"}))
            scenario = ok(server.get("/scenarios/home"))
            scenario["settings"]["pins"] = [{"item": "tent", "position": 1}]
            ok(server.put("/scenarios/home", json=scenario))
            token = run(blocks("python")[0], "python").strip()
            for name, html in zip(("index.html", "tent.html"), blocks("html"), strict=True):
                (tmp_path / name).write_text(html.replace("TOKEN", token))
            page.goto(site)
            page.get_by_role("link", name="<b>Tent</b>").click()
            page.wait_for_url("**/tent.html")
            wait_until(lambda: ok(server.get("/stats"))["days"][-1]["clicks"], "the click", 20)
            page.wait_for_timeout(1000)
            assert [event["item"] for event in stored(server, "u1")] == ["tent"]

            run(purchase)
            variants = json.loads(run(results))["variants"]
    assert [sum(variant[name] for variant in variants) for name in ("users", "clicks", "goals")] == [1, 1, 1]
    assert sum(variant["attributed"]["value"] for variant in variants) == 89.9
