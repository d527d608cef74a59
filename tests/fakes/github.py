"""A loopback fake of the part of GitHub's REST API that Slipstream uses, per GitHub's docs."""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

REPOSITORY = "octo/kernels"
BOT = "github-actions[bot]"
TOKEN = "ghs_0123456789secret"
NOT_FOUND = 404, {"message": "Not Found"}, {}
FORBIDDEN = 403, {"message": "Resource not accessible by integration"}, {}


@dataclass
class Fault:
    """The response to the next `times` requests of `method`. If `is_late`, they still take
    effect.
    """

    method: str
    status: int | None  # None closes the connection
    headers: dict = field(default_factory=dict)
    message: str = "Server Error"
    times: int = 1
    is_late: bool = False


class FakeGitHub:
    """The fake server and its state. Tests may set `faults` and the `on_request` hook."""

    def __init__(self):
        self.accounts = {TOKEN: (BOT, {"pull-requests": "write", "pages": "read"})}
        self.pulls, self.comments, self.pages = {}, [], None
        self.faults, self.requests = [], []
        self.on_request = lambda method, path: None
        self.renamed_from = None
        self._ids = itertools.count(1000)
        github = self

        class Handler(BaseHTTPRequestHandler):
            def send_reply(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, content, headers = github._handle_request(self, json.loads(body or "{}"))
                if status:
                    data = b"" if status == 204 else json.dumps(content).encode()
                    self.send_response(status)
                    for name, value in (headers | {"Content-Length": len(data)}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(data)

            do_GET = do_POST = do_PATCH = do_DELETE = send_reply

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def variables(self):
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_GRAPHQL_URL": f"{self.url}/graphql",
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_REPOSITORY": REPOSITORY,
            "no_proxy": "127.0.0.1",
        }

    @property
    def writes(self):
        return [method for method, path in self.requests if method != "GET" and path != "/graphql"]

    def open_pull(self, number, head, base="b" * 40, source=REPOSITORY, branch="topic", labels=()):
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "head": {"sha": head, "ref": branch, "repo": {"full_name": source}},
            "base": {"sha": base, "ref": "main", "repo": {"full_name": REPOSITORY}},
            "labels": [{"name": name} for name in labels],
        }
        return self.pulls[number]

    def add_comment(self, number, author, body):
        user = author and {"login": author}
        self.comments.append({"id": next(self._ids), "issue": number, "user": user, "body": body})
        return self.comments[-1]

    def _handle_request(self, request, content):
        method, url = request.command, urlsplit(request.path)
        self.requests.append((method, url.path))
        self.on_request(method, url.path)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.accounts:
            return 401, {"message": "Bad credentials"}, {}
        if not request.headers.get("User-Agent"):
            return 403, {"message": "Please make sure your request has a User-Agent header"}, {}
        fault = next((f for f in self.faults if f.method == method and f.times), None)
        if not fault or fault.is_late:
            response = self._route_request(method, url, content, *self.accounts[token])
        if fault:
            fault.times -= 1
            return fault.status, {"message": fault.message}, fault.headers
        return response

    def _route_request(self, method, url, content, login, permissions):
        if url.path == "/user":
            return FORBIDDEN if login.endswith("[bot]") else (200, {"login": login}, {})
        if url.path == "/graphql":
            return 200, {"data": {"viewer": {"login": login}}}, {}
        if self.renamed_from and url.path.startswith(f"/repos/{self.renamed_from}/"):
            location = self.url + url.geturl().replace(self.renamed_from, REPOSITORY)
            return 301, {"message": "Moved Permanently"}, {"Location": location}
        path = url.path.removeprefix(f"/repos/{REPOSITORY}/")
        granted = permissions.get("pages" if path == "pages" else "pull-requests")
        if granted != "write" and (method != "GET" or granted != "read"):
            return FORBIDDEN
        if method in ("POST", "PATCH") and not 0 < len(content["body"]) <= 65536:
            return 422, {"message": "Validation Failed"}, {}
        number = int(re.search(r"\d+|$", path)[0] or 0)
        comment = next((c for c in self.comments if c["id"] == number), None)
        match method, re.sub(r"\d+", "N", path):
            case "GET", "pages" if self.pages:
                return 200, self.pages, {}
            case "GET", "pulls":
                owner, branch = parse_qs(url.query)["head"][0].split(":")
                heads = [(pull, pull["head"]) for pull in self.pulls.values()]
                owned = [
                    p for p, head in heads if head["repo"]["full_name"].startswith(f"{owner}/")
                ]
                return 200, [pull for pull in owned if pull["head"]["ref"] == branch], {}
            case "GET", "pulls/N" if number in self.pulls:
                return 200, self.pulls[number], {}
            case "GET", "issues/N/comments" if number in self.pulls:
                return self._paginate_items([c for c in self.comments if c["issue"] == number], url)
            case "POST", "issues/N/comments" if number in self.pulls:
                return 201, self.add_comment(number, login, content["body"]), {}
            # Write access is enough to change anyone's comment.
            case "PATCH", "issues/comments/N" if comment:
                comment["body"] = content["body"]
                return 200, comment, {}
            case "DELETE", "issues/comments/N" if comment:
                self.comments.remove(comment)
                return 204, None, {}
        return NOT_FOUND

    def _paginate_items(self, items, url):
        query = {name: int(value) for name, (value,) in parse_qs(url.query).items()}
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        last = -(-len(items) // size)
        pages = {"prev": page - 1, "first": 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        links = ", ".join(
            f'<{self.url}{url.path}?per_page={size}&page={n}>; rel="{name}"'
            for name, n in pages.items()
        )
        return 200, items[(page - 1) * size : page * size], {"Link": links} if links else {}
