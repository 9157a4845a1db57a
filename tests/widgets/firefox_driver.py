"""A stock Firefox, over WebDriver BiDi. Playwright drives only its own build."""

import itertools
import json
import re
import subprocess
from contextlib import contextmanager

import websocket


class Firefox:
    """Its one tab."""

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv())).get("id") != number:
            pass
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['message']}")
        return reply["result"]

    def open(self, url, width):
        viewport = {"width": width, "height": 1000}
        self._send("browsingContext.setViewport", context=self._tab, viewport=viewport)
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        """The value of an expression, once it is neither false, null nor an error."""
        polling = f"""(async () => {{ for (;;) {{
          try {{ const value = {expression}; if (value) return JSON.stringify(value) }} catch {{}}
          await new Promise(requestAnimationFrame);
        }} }})()"""
        target = {"context": self._tab}
        reply = self._send("script.evaluate", expression=polling, target=target, awaitPromise=True)
        return json.loads(reply["result"]["value"])

    def texts(self, selector):
        found = f"[...document.querySelectorAll({selector!r})].map((one) => one.textContent)"
        return self.evaluate(f"document.querySelector({selector!r}) && {found}")

    def click(self, selector):
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        place = {"x": round(box["x"] + box["width"] / 2), "y": round(box["y"] + box["height"] / 2)}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", **place}, *presses])

    def press(self, key):
        self._perform("key", [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")])

    def _perform(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])

    def screenshot(self):
        """A PNG, in base64."""
        return self._send("browsingContext.captureScreenshot", context=self._tab)["data"]


@contextmanager
def running_firefox(path, profile):
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"listening on (ws://\S+)", line) for line in process.stderr)
            address = next(filter(None, found))[1]
            socket = websocket.create_connection(f"{address}/session", 120, suppress_origin=True)
            yield Firefox(socket)
            socket.close()
        finally:
            process.terminate()
