"""`spool debug` on a pseudo-terminal: editing, history, completion, colour and Ctrl-C."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from support import PROGRAMS, cli, model

PROMPT = r"\n\(spool\) "
UP, LEFT, DELETE = "\x1b[A", "\x1b[D", "\x1b[3~"
CTRL_A, CTRL_C, CTRL_D, CTRL_E, CTRL_R, CTRL_U, CTRL_W = (chr(ord(key) - 64) for key in "ACDERUW")


class Terminal:
    def __init__(self, *arguments, **settings):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (24, 100))
        self.modes = termios.tcgetattr(self.device)
        self.unread = self.everything = b""
        home = Path.cwd()
        settings["ASAN_OPTIONS"] = "detect_leaks=0"  # libedit never frees the names of our keys.
        self.process = subprocess.Popen(
            [PROGRAMS / "spool", "debug", *arguments],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.device),
            env={"TERM": "xterm", "HOME": home, "XDG_STATE_HOME": home / "state"} | settings,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def wait_for(self, pattern):
        """Gives the text up to the end of the match, without colours."""
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.keyboard], [], [], 20)[0], self.unread
            piece = os.read(self.keyboard, 65536)
            self.everything += piece
            self.unread = re.sub(rb"\x1b\[\d+m|\r(?=\n)", b"", self.unread + piece)
        text, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return text.decode()

    def press(self, keys, until=PROMPT):
        os.write(self.keyboard, keys.encode())
        return self.wait_for(until)

    def leave(self):
        self.press(CTRL_D, "quit\n")
        assert self.process.wait(20) == 0
        assert termios.tcgetattr(self.device) == self.modes

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)


@pytest.fixture
def start(folder):
    proto = model(
        """m (float x) => (float y) {
            "/layer.0/größe" = Add(x, x)
            "/layer.0/two words" = Add("/layer.0/größe", x)
            y = Add("/layer.0/two words", x)
        }"""
    )
    onnx.save(proto, "m.onnx")
    np.savez("in.npz", x=np.float32(1))
    with contextlib.ExitStack() as stack:

        def opened(source="m.onnx", **settings):
            terminal = Terminal(source, "--inputs", "in.npz", **settings)
            stack.callback(terminal.close)
            terminal.wait_for(PROMPT)
            return terminal

        yield opened


def test_editing_keys(start):
    terminal = start()
    terminal.press("run\r")
    assert "y: f32[] = 4" in terminal.press(f"int x\x7f{CTRL_A}pr{CTRL_E}y\r")
    assert "x: f32[] = 1" in terminal.press(
        f"oops{CTRL_U}print nothing{CTRL_W}yx{LEFT * 2}{DELETE}\r"
    )
    assert "größe: f32[] = 2" in terminal.press("print /layer.0/größö\x7fe\r")
    assert "no command 'oops'" in terminal.press("oops\r")
    terminal.leave()  # A typing error at a terminal is no failure.


def test_history_outlives_the_process(start):
    first = start()
    for line in ("print x", "info globals", "", "backtrace"):
        first.press(line + "\r")
    assert "no globals" in first.press(UP * 2 + "\r")
    first.leave()
    assert Path("state/spool/debug_history").is_file()
    second = start()
    assert "#0  predict:0" in second.press(UP * 2 + "\r")
    assert "x: f32[] = 1" in second.press(CTRL_R + "prin\r", r"= 1\n")


def test_a_history_that_cannot_be_written_is_done_without(start):
    terminal = start(XDG_STATE_HOME=Path("m.onnx").absolute())
    terminal.press("print x\r")
    assert "x: f32[] = 1" in terminal.press(UP + "\r")
    terminal.leave()


def test_completion(start):
    terminal = start()
    assert "'/layer.0/two words' if max(/layer.0/größe ) > 1," in terminal.press(
        "bre\t/l\ttwo w\tif max(/l\tg\t) > 1\r"
    )
    assert "0 hits" in terminal.press("inf\tb\t\r")
    terminal.press("run\r")
    choices = terminal.press("print /\t\t", r"words[\s\S]*\(spool\) print /layer.0/")
    assert re.search("/layer.0/größe +/layer.0/two words", choices)
    assert "two words: f32[] = 3" in terminal.press("t\t\r")


def test_ctrl_c_cancels_a_line_and_stops_a_call(start):
    Path("m.txt").write_text(
        """tape 1
        function predict(x: f32[]) -> (y: f32[])
            i0 = move 0
          @again:
            i0 = add i0, 1
            jump @again"""
    )
    cli("asm", "m.txt", "-o", "m.tape")
    terminal = start("m.tape")
    assert "quit^C" in terminal.press("quit" + CTRL_C)
    assert "after predict:1" in terminal.press("step 2\r")
    counts = [1]
    for _ in range(2):
        terminal.press("continue\r", "\n")
        # Until the line editor has given the terminal back, Ctrl-C is only a key.
        while not termios.tcgetattr(terminal.device)[3] & termios.ICANON:
            select.select([], [], [], 0.01)
        assert not select.select([terminal.keyboard], [], [], 0.3)[0]
        assert re.search("\nInterrupted, before predict:[12]\n", terminal.press(CTRL_C))
        counts.append(int(re.search(r"= (\d+)", terminal.press("print i0\r"))[1]))
    assert counts[0] < counts[1] < counts[2]
    terminal.leave()


def test_from_a_pipe_ctrl_c_stops_a_call_and_otherwise_ends_the_debugger(folder):
    spool.Tape.assemble("tape 1\nfunction predict()\n@again: jump @again").save("m.tape")
    with subprocess.Popen(
        [PROGRAMS / "spool", "debug", "m.tape"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:

        def interrupt_after(ending):
            text = b""
            while not text.endswith(ending):
                assert select.select([process.stdout], [], [], 60)[0]
                text += (more := process.stdout.read(4096))
                assert more
            process.send_signal(signal.SIGINT)
            return text

        try:
            process.stdin.write(b"run\n")
            interrupt_after(b"(spool) run\n")
            assert b"Interrupted, before predict:0" in interrupt_after(b"(spool) ")
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour(start, no_color):
    terminal = start(NO_COLOR=no_color)
    assert "after node '/layer.0/größe'" in terminal.press("next\r")
    assert "after node '/layer.0/two words'" in terminal.press("\r")
    assert bool(re.search(rb"\x1b\[3\dm", terminal.everything)) != bool(no_color)
