import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import missing
from tests.web.harness import TOKEN

HTTP_DOC = (Path(__file__).parents[2] / "docs/http.md").read_text("utf-8")


def test_route_table_matches_the_openapi_document(sqlite_server):
    expected = {
        (f"{method.upper()} {path}", operation["description"])
        for path, operations in sqlite_server.request_json("GET", "/openapi.json")["paths"].items()
        for method, operation in operations.items()
    }
    assert set(re.findall(r"^\| `([A-Z]+ /\S+)` \| (.*) \|$", HTTP_DOC, re.MULTILINE)) == expected


def test_curl_examples_run(sqlite_server):
    if not shutil.which("curl"):
        missing("curl")
    (script,) = re.findall(r"```sh\n(.*?)```", HTTP_DOC, re.DOTALL)
    env = {"PATH": os.environ["PATH"], "DUEBOOK_URL": sqlite_server.url, "DUEBOOK_API_TOKEN": TOKEN}
    stdout = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, check=True).stdout
    assert [message.data for message in sqlite_server.sent] == [{"name": "Zoé"}]
    assert ",submitted," in stdout
