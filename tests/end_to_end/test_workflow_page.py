import re
import runpy
import shlex
from pathlib import Path

from support import ROOT, read_json


def test_commands_of_the_workflow_page_succeed(refinedet):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/workflow.md").read_text())
    for line in "".join(blocks).splitlines():
        program, *arguments = shlex.split(
            line.replace("--minutes 1", "--iterations 2 --data-shape 64 --workers 0")
        )
        if program == "python":
            runpy.run_path(str(ROOT / arguments[0]))
        else:
            refinedet(*arguments).assert_success()
    assert Path("runs/first/plots/report.html").exists() and len(list(Path("more/labels").iterdir())) == 20
    assert read_json("runs/second/scores.json")["per_class"].keys() == {"square", "disc"}
