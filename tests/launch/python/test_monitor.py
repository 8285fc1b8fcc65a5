"""A fabric's telemetry over HTTP."""

import gc
import http.client
import json
import shutil
import subprocess
import threading
import time
from urllib.parse import urlsplit

import mailfab
import numpy
import pytest

pytestmark = pytest.mark.cpu


def get(url, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def await_page(url, path, condition, **headers):
    deadline = time.monotonic() + 60
    while (found := get(url, path, **headers))[0] != 200 or not condition(found[1]):
        assert time.monotonic() < deadline, found
        time.sleep(0.02)
    return found[1]


def test_one_call_serves_until_the_fabric_closes():
    with mailfab.Fabric(backend="cpu") as fabric:
        url = mailfab.Monitor(fabric, 0).url
        gc.collect()
        for _ in range(3):
            fabric.send(0, numpy.zeros(4))
        fabric.focus.pop().release()
        summary = await_page(
            url, "/api/summary", lambda text: json.loads(text)["mailboxes"]["focus"]["popped"]
        )
        assert [json.loads(summary)["mailboxes"]["focus"][key] for key in ("pushed", "popped", "depth")] == [
            3,
            1,
            2,
        ]
        await_page(
            url, "/metrics", lambda text: 'mailfab_mailbox_depth{rank="0",mailbox="focus"} 2\n' in text
        )
        await_page(url, "/", lambda text: "3 pushed" in text)
        await_page(url, "/api/dashboard", lambda text: "focus-depth" in text)
        assert get(url, "/api/events")[0] == 404
    with pytest.raises(ConnectionError):
        get(url, "/healthz")


def test_it_answers_while_the_program_waits_in_the_fabric():
    with (
        mailfab.Fabric(backend="cpu") as fabric,
        mailfab.Monitor(fabric, "127.0.0.1:0", token="sesame") as monitor,
    ):

        def ask_and_then_push():
            try:
                answers.append(get(monitor.url, "/healthz")[0])
                answers.append(await_page(monitor.url, "/healthz", bool, Authorization="Bearer sesame"))
            finally:
                fabric.focus.push(numpy.zeros(1))

        answers = []
        thread = threading.Thread(target=ask_and_then_push)
        thread.start()
        fabric.focus.pop(timeout=120).release()
        thread.join()
        assert answers == [401, '{"status":"ok","rank":0,"ranks":1}\n']
        with pytest.raises(mailfab.ArgumentError, match="already in use"):
            mailfab.Monitor(fabric, urlsplit(monitor.url).port)
        with pytest.raises(mailfab.ArgumentError, match="needs a token"):
            mailfab.Monitor(fabric, "0.0.0.0:0", token="")
    assert monitor.closed


def test_it_shows_rounds_that_come_and_go():
    with mailfab.Fabric(backend="cpu") as fabric:
        url = mailfab.Monitor(fabric, 0).url
        with mailfab.Rounds(fabric, {7: 4}, focus=1):
            text = await_page(url, "/metrics", lambda text: 'mailfab_source_trust{source="7"}' in text)
            await_page(url, "/api/dashboard", lambda text: "Trust" in text)
        await_page(url, "/api/summary", lambda text: "rounds" not in json.loads(text))
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True, timeout=120)
