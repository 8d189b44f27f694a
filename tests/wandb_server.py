"""A W&B server on loopback, with as much memory as the real client needs to talk to it.

It answers the queries of the client; it does not check them against W&B's schema.
"""

import gzip
import json
import os
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

KEY = "k" * 40
ENTITY = "ada"
_TIME = "2026-01-01T00:00:00"
_LAST_PAGE = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A fresh server, and a fresh client that knows no other."""
    import wandb

    wandb.teardown()
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with Server() as running:
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("WANDB_BASE_URL", running.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        wandb.teardown()
        running.shutdown()


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """The name of each GraphQL operation, and the path of any other request."""
        self.refusals = {}
        """An HTTP status to answer with, by operation."""
        self.rate_limited = 0
        """How many of the next GraphQL requests get HTTP 429."""
        self.teams = []
        self.runs = defaultdict(lambda: {"history": [], "summary": {}, "exitcode": None})
        self.artifacts, self.files, self.uploads, self.reports = [], {}, [], []

    def configs(self):
        """Each run's config, by id."""
        return {
            id: {key: entry["value"] for key, entry in json.loads(run["config"]).items()}
            for id, run in self.runs.items()
        }

    def artifact_files(self, prefix):
        """The path in `files` of each entry of the newest artifact whose name starts so."""
        artifact = next(a for a in reversed(self.artifacts) if a["name"].startswith(prefix))
        return self._entries(artifact)

    def answer(self, operation, variables):
        given = variables.get("input", variables)
        return getattr(self, f"_{operation}", lambda _: {})(given)

    def stream(self, id, update):
        run = self.runs[id]
        files = update.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            run["history"][history["offset"] :] = map(json.loads, history["content"])
        if summary := files.get("wandb-summary.json"):
            run["summary"] = json.loads(summary["content"][-1])
        run["exitcode"] = update.get("exitcode", run["exitcode"])

    def _file_url(self, path):
        return f"{self.url}/store/{quote(path)}"

    def _project(self, name="hrleval", entity=ENTITY):
        return {"id": name, "internalId": name, "name": name, "entity": {"id": "e", "name": entity}}

    # Accounts and projects

    def _Viewer(self, _):
        teams = {"edges": [{"node": {"name": name}} for name in self.teams]}
        unset = dict.fromkeys(["email", "admin", "flags", "deletedAt", "apiKeys"])
        named = dict.fromkeys(["entity", "username", "name"], ENTITY)
        return {"viewer": {"id": "u", "teams": teams} | named | unset}

    _GetDefaultEntity = _GetViewer = _Viewer

    def _ServerFeaturesQuery(self, _):
        return {"serverInfo": {"features": []}}

    def _GetProjects(self, _):
        return {"models": {"pageInfo": _LAST_PAGE, "edges": []}}

    def _ProjectInternalId(self, given):
        return {"project": self._project(given["projectName"])}

    # Runs

    def _UpsertBucket(self, given):
        run = self.runs[given["name"]]
        run |= {key: value for key, value in given.items() if value}
        project = self._project(run["project"], run.setdefault("entity", ENTITY))
        bucket = {"id": run["name"], "name": run["name"], "project": project}
        return {"upsertBucket": {"bucket": bucket | {"displayName": run.get("displayName")}}}

    def _RunResumeStatus(self, given):
        run = self.runs.get(given["name"])
        bucket = run and {
            "id": run["name"],
            "name": run["name"],
            "config": run["config"],
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(run["history"]),
            "historyTail": json.dumps([json.dumps(row) for row in run["history"][-1:]]),
            "eventsTail": "[]",
            "logLineCount": 0,
            "eventsLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }
        return {"model": self._project() | {"bucket": bucket}}

    def _CreateRunFiles(self, given):
        files = [
            {"name": name, "uploadUrl": self._file_url(f"{given['run']}/{name}")}
            for name in given["files"]
        ]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def _Runs(self, given):
        home = given["entity"], given["project"]
        runs = [r for r in self.runs.values() if (r.get("entity", ENTITY), r["project"]) == home]
        wanted = json.loads(given["filters"]).items()
        edges = [
            {"node": {"id": run["name"], "name": run["name"], "state": "finished"}, "cursor": "c"}
            for run in runs
            if all(_matches(run.get(key), value) for key, value in wanted)
        ]
        page = {"edges": edges, "pageInfo": _LAST_PAGE}
        project = {"runCount": len(edges), "readOnly": False, "runs": page}
        return {"project": project if runs else None}

    # Artifacts. Like W&B, this takes a version with a known digest as already there.

    def _ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def _CreateArtifact(self, given):
        new = {
            "project": given["projectName"],
            "name": given["artifactCollectionName"],
            "digest": given["digest"],
        }
        artifact = next((a for a in self.artifacts if new.items() <= a.items()), None)
        if artifact is None:
            id = str(len(self.artifacts))
            artifact = new | {"id": id, "state": "PENDING", "type": given["artifactTypeName"]}
            self.artifacts.append(artifact)
        created = {"id": artifact["id"], "state": artifact["state"], "artifactSequence": {}}
        return {"createArtifact": {"artifact": created}}

    def _CreateArtifactManifest(self, given):
        url = self._file_url(f"manifests/{given['artifactID']}")
        manifest = {"id": "m", "file": {"id": "f", "uploadUrl": url, "uploadHeaders": []}}
        return {"createArtifactManifest": {"artifactManifest": manifest}}

    def _CreateArtifactFiles(self, given):
        edges = []
        for file in given["artifactFiles"]:
            url = self._file_url(f"artifacts/{file['artifactID']}/{file['name']}")
            node = {"uploadUrl": url, "uploadHeaders": [], "artifact": {"id": file["artifactID"]}}
            edges.append({"node": node})
        return {"createArtifactFiles": {"files": {"edges": edges}}}

    def _CommitArtifact(self, given):
        artifact = self.artifacts[int(given["artifactID"])]
        artifact["state"] = "COMMITTED"
        return {"commitArtifact": {"artifact": {"id": artifact["id"], "digest": "d"}}}

    def _ClientIDMapping(self, _):
        return {"clientIDMapping": {"serverID": "0"}}

    def _ArtifactByID(self, given):
        return {"artifact": self._describe(self.artifacts[int(given["id"])])}

    def _ArtifactMembershipByName(self, given):
        artifact = self._newest(given["project"], given["name"].partition(":")[0])
        described = artifact and self._describe(artifact)
        membership = described and {
            "__typename": "ArtifactCollectionMembership",
            "id": artifact["id"],
            "versionIndex": 0,
            "createdAt": _TIME,
            "aliases": [],
            "artifactCollection": described["artifactSequence"],
            "artifact": described,
        }
        return {"project": {"artifactCollectionMembership": membership}}

    def _FetchArtifactManifest(self, given):
        file = {"directUrl": self._file_url(f"manifests/{given['id']}")}
        return {"artifact": {"currentManifest": {"file": file}}}

    def _GetArtifactMembershipFileUrls(self, given):
        entries = self._entries(self._newest(given["project"], given["collection"]))
        edges = [
            {"node": {"__typename": "File", "name": name, "directUrl": self._file_url(path)}}
            for name, path in entries.items()
        ]
        membership = {"files": {"pageInfo": _LAST_PAGE, "edges": edges}}
        collection = {"__typename": "ArtifactSequence", "artifactMembership": membership}
        return {"project": {"artifactCollection": collection}}

    def _newest(self, project, name):
        wanted = {"project": project, "name": name, "state": "COMMITTED"}.items()
        return next((a for a in reversed(self.artifacts) if wanted <= a.items()), None)

    def _entries(self, artifact):
        contents = json.loads(self.files[f"manifests/{artifact['id']}"])["contents"]
        return {name: f"artifacts/{artifact['id']}/{name}" for name in contents}

    def _describe(self, artifact):
        sequence = {"name": artifact["name"], "project": self._project(artifact["project"])}
        unset = ("description", "metadata", "historyStep", "commitHash", "updatedAt")
        return dict.fromkeys(unset) | {
            **{key: artifact[key] for key in ("id", "state", "digest")},
            "__typename": "Artifact",
            "artifactSequence": {"__typename": "ArtifactSequence", **sequence},
            "artifactType": {"name": artifact["type"]},
            "digestAlgorithm": "MANIFEST_MD5",
            "versionIndex": 0,
            "ttlDurationSeconds": -1,
            "ttlIsInherited": True,
            "tags": [],
            "aliases": [],
            "size": 1,
            "fileCount": 1,
            "createdAt": _TIME,
        }

    # Reports

    def _upsertView(self, given):
        self.reports.append(given | {"spec": json.loads(given["spec"])})
        project = {"name": given["projectName"], "entityName": given["entityName"]}
        return {"upsertView": {"view": given | {"id": "Vmlldzox", "project": project}}}


def _matches(value, wanted):
    return value in wanted["$in"] if isinstance(wanted, dict) else value == wanted


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self._stored_path())
        self._send(404 if content is None else 200, content or b"")

    def do_PUT(self):
        self.server.requests.append(self.path)
        self.server.uploads.append(content := self._body())
        self.server.files[self._stored_path()] = content
        self._send(200, b"")

    def do_POST(self):
        body, name, reply = self._body(), self.path, {}
        if self.path == "/graphql" and self.server.rate_limited > 0:
            self.server.rate_limited -= 1
            self._send(429, b"{}")
            return
        if self.path == "/graphql":
            request = json.loads(body)
            name = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
            if name not in self.server.refusals:
                reply = {"data": self.server.answer(name, request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            self.server.stream(Path(self.path).parent.name, json.loads(body))
        self.server.requests.append(name)
        self._send(self.server.refusals.get(name, 200), json.dumps(reply).encode())

    def _stored_path(self):
        return unquote(self.path.removeprefix("/store/"))

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _send(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
