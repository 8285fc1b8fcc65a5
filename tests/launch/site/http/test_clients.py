"""Who is answered, and what clients can cost the job."""

import base64
import json
import socket
from pathlib import Path

from listening import PATHS, ServeCase
from support import mailfab, main

TOKEN = "open: s\xe9same"


class Clients(ServeCase):
    def connect(self, request):
        client = self.enterContext(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", self.port))
        client.sendall(request)
        return client

    def test_it_only_reads_small_requests_to_its_own_name(self):
        self.listen(self.cameras("gate")[1], hosts="wall.test")
        for status, path, options in (
            (200, "/healthz", {"headers": {"Host": "wall.test:80"}}),
            (200, "/healthz", {"headers": {"Padding": "x" * 7900}}),
            (200, "/api/dashboard?after=-1&first=x&last=99999999999999999999&side=", {}),
            (200, "/", {"method": "HEAD"}),
            (404, "/../site.yaml", {}),
            (431, "/healthz", {"headers": {"Padding": "x" * 8200}}),
            (413, "/healthz", {"headers": {"Content-Length": "1000000000"}}),
            *((403, path, {"headers": {"Host": "evil.test"}}) for path in PATHS),
            *((405, "/", {"method": method}) for method in ("POST", "PUT", "DELETE", "OPTIONS")),
        ):
            answer = self.request(path, **options)
            self.assertEqual(answer.status, status, (path, options))
            self.assertIsNone(answer.headers["Access-Control-Allow-Origin"])
            self.assertIn("default-src 'none'", answer.headers["Content-Security-Policy"])

    def test_an_answer_to_head_has_no_body(self):
        self.listen(self.cameras("gate")[1])
        for path in PATHS:
            request = f"HEAD {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
            with self.connect(request.encode()).makefile("rb") as answer:
                headers, _, body = answer.read().partition(b"\r\n\r\n")
            self.assertEqual((headers.split()[1], body), (b"200", b""), path)

    def test_a_token_guards_every_page_and_shows_nowhere(self):
        self.listen(self.cameras("gate")[1], env={"MAILFAB_TOKEN": TOKEN}, report=str(self.report))
        basic = "Basic " + base64.b64encode(f"anybody:{TOKEN}".encode()).decode()
        for path in PATHS:
            for given in (
                "",
                "Bearer ",
                "Bearer open",
                "Basic !",
                "Basic " + base64.b64encode(b"a:open").decode(),
            ):
                answer = self.request(path, headers={"Authorization": given} if given else {})
                self.assertEqual((answer.status, answer.headers["WWW-Authenticate"][:5]), (401, "Basic"))
            for given in basic, f"Bearer {TOKEN}".encode():
                answer = self.request(path, headers={"Authorization": given})
                self.assertEqual(answer.status, 200)
                self.assertNotIn(TOKEN.encode(), b"" if path == "/api/events" else answer.read())
        self.assertNotIn(TOKEN.encode(), Path(f"/proc/{self.job.pid}/cmdline").read_bytes())
        self.job.terminate()
        self.job.wait()
        self.assertNotIn("s\xe9same", self.log.read_text() + self.report.read_text())

    def test_an_address_that_cannot_be_had_is_refused_before_any_file_is_touched(self):
        taken = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.decisions.write_text("old\n")
        for address, cause in (
            (taken.getsockname()[1], "Address already in use"),
            ("0.0.0.0:0", "needs a token"),
            ("eighty", "PORT or HOST:PORT"),
        ):
            done = mailfab(
                "run",
                "--backend",
                "cpu",
                "--listen",
                address,
                "--decisions",
                self.decisions,
                env={"MAILFAB_TOKEN": ""},
            )
            self.assert_refused(done, 2, cause)
        self.assertEqual(self.decisions.read_text(), "old\n")

    def test_stuck_clients_hold_up_neither_the_rounds_nor_others_nor_the_end(self):
        self.listen(self.cameras("gate")[1], summary=str(self.summary))
        for path in ["/", "/api/events", "/api/dashboard?side=960"] * 70:
            self.connect(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 20)
        for _ in range(70):
            self.connect(b"GET /metrics HTTP/1.1\r\nHo")
        before = json.loads(self.get("/api/summary"))["rounds"]
        self.await_json("/api/summary", lambda now: now["rounds"] > before + 10)
        self.job.terminate()
        self.job.wait()
        self.assertTrue(json.loads(self.summary.read_text())["interrupted"], self.log.read_text())


main()
