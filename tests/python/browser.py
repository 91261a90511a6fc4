"""Headless Chromium, driven through its DevTools pipe. It opens files, and no socket."""

import base64
import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--no-sandbox",  # It refuses to start as root otherwise.
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, folder):
        # It reads descriptor 3 and writes 4. The copies are clear of both.
        commands, self.to_browser = os.pipe()
        self.from_browser, answers = os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (commands, answers)]
        start = ["bash", "-c", f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}', "bash"]
        self.process = subprocess.Popen(
            [*start, CHROMIUM, *FLAGS, f"--user-data-dir={folder}"],
            pass_fds=ends,
            env=os.environ | {"LD_PRELOAD": ""},  # It never starts under a sanitizer.
            stderr=subprocess.DEVNULL,
        )
        for end in (commands, answers, *ends):
            os.close(end)
        self.unread, self.events, self.session = b"", [], {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def close(self):
        os.close(self.to_browser)  # At which it quits.
        self.process.wait(60)
        os.close(self.from_browser)

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.from_browser, 1 << 20)
            assert more, "the browser has quit"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def send(self, method, **parameters):
        command = {"id": 1, "method": method, "params": parameters, **self.session}
        os.write(self.to_browser, json.dumps(command).encode() + b"\0")
        while "id" not in (answer := self.receive()):
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, width=1280, height=1400, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.send("Page.navigate", url=Path(path).absolute().as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def complaints(self):
        """All that has reached the console since the page was opened."""
        return self.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def requests(self):
        return [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]

    def evaluate(self, script):
        answer = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((node) => node.innerText)")

    def point(self, selector, across=0.5, down=0.5):
        """A place in an element, which is brought into view."""
        node = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{node}.scrollIntoView({{block: 'nearest'}})")
        box = self.evaluate(f"{node}.getBoundingClientRect().toJSON()")
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def mouse(self, action, point, **more):
        self.send("Input.dispatchMouseEvent", type=f"mouse{action}", **point, **more)

    def drag(self, start, end):
        self.mouse("Pressed", start, button="left", clickCount=1)
        self.mouse("Moved", end, button="left")
        self.mouse("Released", end, button="left", clickCount=1)

    def click(self, selector):
        point = self.point(selector)
        self.drag(point, point)

    def type(self, selector, text):
        self.click(selector)
        self.send("Input.insertText", text=text)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
