"""promtool checks the metrics, and Prometheus scrapes them."""

import http.client
import json
import re
import shutil
import subprocess
from urllib.parse import urlencode

from detecting import BRIGHT
from listening import NAME, ServeCase
from support import main, skip
from watching import FLASH

if not (shutil.which("prometheus") and shutil.which("promtool")):
    skip("prometheus is not installed")

BEARER = {"Authorization": "Bearer sesame"}


def complaints_about(text):
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True, timeout=120
    )
    return done.returncode, done.stdout + done.stderr


def listening_port(pid):
    """Prometheus does not tell which port it was given."""
    sockets = subprocess.check_output(["ss", "-Hltnp"], text=True)
    found = re.search(rf"127\.0\.0\.1:(\d+) .*pid={pid},", sockets)
    return found and int(found[1])


class Scrape(ServeCase):
    def query(self, port, expression):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/api/v1/query?" + urlencode({"query": expression}))
        answer = connection.getresponse()
        found = json.load(answer)["data"]["result"] if answer.status == 200 else []
        connection.close()
        return found

    def test_the_file_of_a_finished_run_passes(self):
        clip = self.awkward_clip()
        self.play(clip, "--truth", self.truth(clip), "--analyser", FLASH, "--metrics", self.metrics)
        self.assertEqual(complaints_about(self.metrics.read_text()), (0, ""))
        self.assertNotEqual(complaints_about("# TYPE frames counter\nframes 1\n")[0], 0)

    def test_prometheus_scrapes_a_live_job_with_its_token(self):
        self.listen(self.cameras("gate", NAME)[1], ranks=2, detector=str(BRIGHT), token="sesame")
        job = {
            "job_name": "mailfab",
            "scrape_interval": "1s",
            "authorization": {"credentials": "sesame"},
            "static_configs": [{"targets": [f"127.0.0.1:{self.port}"]}],
        }
        config = self.folder / "prometheus.yml"
        config.write_text(json.dumps({"scrape_configs": [job]}))
        words = (
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder}/data",
            "--web.listen-address=127.0.0.1:0",
        )
        prometheus = self.enterContext(subprocess.Popen(["prometheus", *words], stderr=subprocess.DEVNULL))
        self.addCleanup(prometheus.kill)
        self.wait_for(lambda: listening_port(prometheus.pid))
        port = listening_port(prometheus.pid)
        rising = "rate(mailfab_source_detections_total[1m]) > 0"
        self.wait_for(lambda: {each["metric"]["name"] for each in self.query(port, rising)} == {"gate", NAME})
        self.assertEqual(self.query(port, "resets(mailfab_source_frames_total[5m]) > 0"), [])
        self.assertEqual(complaints_about(self.get("/metrics", headers=BEARER)), (0, ""))


main()
