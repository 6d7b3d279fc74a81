"""Multi-user benchmarks: SSH latency, 30 students, 30 followers, grading and memory growth.

Run it alone, from the project's root: python -m tests.benchmarks.classroom [SECTION...]
"""

import io
import os
import random
import select
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from convscope.tui.cli import main
from tests.support import ssh
from tests.support.app_driver import AppDriver
from tests.support.processes import measure_process
from tests.support.terminal import Terminal

APP = [sys.executable, "-m", "convscope.tui"]


def measure_latency(terminal, keys, predicate):
    """Type `keys` and return the seconds until `predicate(terminal)` is true."""
    start_time = time.perf_counter()
    terminal.type(*keys)
    while not predicate(terminal):
        assert time.perf_counter() - start_time < 20, terminal.text
        terminal.wait_until_idle(0.0005, timeout=0.001)
    return time.perf_counter() - start_time


def read_output_for(terminal, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        terminal.wait_until_idle(0.001, timeout=0.005)


def print_latency(name, seconds, round_trip):
    median_ms, max_ms = (1000 * (f(seconds) - round_trip) for f in (median, max))
    print(
        f"{name:<52} median {median_ms:4.0f} ms, max {max_ms:4.0f} ms over the round trip",
        flush=True,
    )


def make_text_predicate(text):
    return lambda terminal: text in terminal.text


def benchmark_ssh_latency():
    home = Path.cwd()
    rng = random.Random(0)
    with ssh.run_server(home) as port, ssh.run_relay(port) as relay_port:
        connect = ssh.build_client_command(home, relay_port)
        with Terminal([*connect, "echo ready; cat"], ready="ready") as echo:
            round_trip = median(
                measure_latency(echo, [f"<{n}>"], make_text_predicate(f"<{n}>")) for n in range(10)
            )
        print(f"round trip time of an echo: {1000 * round_trip:.0f} ms")

        def launch_app(size, scene, keys=""):
            terminal = Terminal(
                [*connect, ssh.build_app_command(home, scene)],
                size,
                ready="q quit",
                reports_cursor_position=True,
            )
            for key in keys.split():
                terminal.type(key)
                read_output_for(terminal, 0.5)
            terminal.wait_until_idle(0.5)
            return terminal

        for size in ((80, 24), (160, 48)):
            size_label = f"at {size[0]}x{size[1]}"
            for scene, keys in (
                ("lecture", "down right"),
                ("photo", "J L"),
                ("mnist-cnn", "v J L"),
            ):
                with launch_app(size, scene, keys) as session:
                    seconds = []
                    for n in range(1, 10):
                        session.type(f"0.{n}", "enter")
                        seconds.append(session.wait_until_idle(0.3).seconds)
                print_latency(f"edit, {scene} {size_label}", seconds, round_trip)
            for name, scene, keys, paused_hint in (
                ("playback", "photo", "m F", "space play"),
                ("training", "mnist-cnn", "V m n e t epochs=999 enter enter", "space train"),
            ):
                with launch_app(size, scene, keys) as session:
                    pauses = []
                    for _ in range(6):
                        session.type("space")
                        read_output_for(session, rng.uniform(2, 3))
                        pauses.append(
                            measure_latency(session, ["space"], make_text_predicate(paused_hint))
                        )
                        read_output_for(session, 1)
                    session.type("space")
                    read_output_for(session, 3)
                    quit_latency = measure_latency(
                        session, ["q"], lambda session: b"\x1b[?1049l" in session.received
                    )
                print_latency(f"pause {name} {size_label}", pauses, round_trip)
                print_latency(f"quit {name} {size_label}", [quit_latency], round_trip)


STUDENTS = [
    (["lecture"], "right > down < left up"),
    (["learn", "2"], "right down n right p up"),
    (["photo"], "J L > K H <"),
    (["mnist-cnn"], "v tab right down V left"),
    (["shapes"], "V V V V right left v v v v"),
]


def simulate_students(students, seconds):
    """Simulate two keys per second per student for `seconds`.

    Return each key's latency to the first output byte, and each process's memory info.
    """
    rng = random.Random(0)
    delays = []
    with ExitStack() as stack:
        terminals = [
            stack.enter_context(Terminal([*APP, *arguments], ready="q quit"))
            for arguments, _keys in students
        ]
        start = time.perf_counter()
        presses = sorted(
            (start + first_offset + key_index / 2, index, key_index)
            for index, first_offset in enumerate(rng.random() / 2 for _terminal in terminals)
            for key_index in range(2 * seconds)
        )
        pending = {}
        while presses or pending:
            timeout = max(presses[0][0] - time.perf_counter(), 0) if presses else 1
            ready = select.select(terminals, [], [], timeout)[0]
            for terminal in ready:
                if terminal in pending:
                    delays.append(time.perf_counter() - pending.pop(terminal))
                terminal.discard_output()
            assert presses or ready, "a key produced no output within 1 s"
            if presses and time.perf_counter() >= presses[0][0]:
                _at, index, key_index = presses.pop(0)
                keys = students[index][1].split()
                pending.setdefault(terminals[index], time.perf_counter())
                terminals[index].type(keys[key_index % len(keys)])
        memory = [psutil.Process(terminal.process.pid).memory_full_info() for terminal in terminals]
    return delays, memory


def benchmark_concurrent_students():
    single_user_delays = [
        delay for student in STUDENTS for delay in simulate_students([student], 30)[0]
    ]
    concurrent_delays, memory = simulate_students(STUDENTS * 6, 30)
    for name, delays in (("1 user", single_user_delays), ("30 users", concurrent_delays)):
        median_ms, p95_ms = 1000 * np.percentile(delays, [50, 95])
        print(
            f"{name}: {len(delays)} keys, "
            f"median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms"
        )
    resident, pss_megabytes = (
        max(getattr(m, kind) for m in memory) / 1e6 for kind in ("rss", "pss")
    )
    print(f"the largest instance: {resident:.0f} MB resident, {pss_megabytes:.0f} MB PSS")


def measure_follower_latencies(follower_terminals, lecturer, keys):
    """Return each follower's (first byte, last byte) latency after the lecturer types `keys`."""
    start_time = time.perf_counter()
    first_byte_times, last_byte_times = {}, {}
    lecturer.type(*keys.split())
    while ready := select.select([lecturer, *follower_terminals], [], [], 0.7)[0]:
        for terminal in ready:
            last_byte_times[terminal] = time.perf_counter() - start_time
            first_byte_times.setdefault(terminal, last_byte_times[terminal])
            terminal.discard_output()
    return [
        (first_byte_times[follower], last_byte_times[follower]) for follower in follower_terminals
    ]


def benchmark_followers():
    present = [*APP, "present", "lecture", "--share", "live"]
    scripts = {
        "the next slide": ["pagedown"] * 9 + ["pageup"] * 8,
        "an animation step, cursor move or edit": ["]", "]", "tab", "right", "7 enter", "down"] * 2,
        "an edit on mnist-cnn": [f"0.{n} enter" for n in range(1, 7)],
        "the next view, on mnist-cnn": ["v"] * 7,
    }
    with ExitStack() as stack:
        lecturer = stack.enter_context(Terminal(present, (120, 34), ready="1/10"))
        follower_terminals = [
            stack.enter_context(Terminal([*APP, "follow", "live", *language], size, ready="1/10"))
            for size, language in [((80, 24), []), ((120, 34), ["--lang=zh-Hans"])] * 15
        ]
        for name, script in scripts.items():
            if "edit on mnist" in name:
                measure_follower_latencies(follower_terminals, lecturer, "pagedown " * 8)
            delays = [
                item
                for keys in script
                for item in measure_follower_latencies(follower_terminals, lecturer, keys)
            ]
            median_ms, max_ms = 1000 * np.percentile(delays, [50, 100], axis=0).round(3)
            print(
                f"{name}: first and last byte, median {median_ms} ms, max {max_ms} ms", flush=True
            )
        processes = [psutil.Process(follower.process.pid) for follower in follower_terminals]
        initial_cpu_seconds = sum(sum(item.cpu_times()[:2]) for item in processes)
        time.sleep(10)
        idle = (sum(sum(item.cpu_times()[:2]) for item in processes) - initial_cpu_seconds) / 10
        pss_megabytes = max(item.memory_full_info().pss for item in processes) / 1e6
    print(f"30 idle followers: {idle:.0%} of a core. Max PSS: {pss_megabytes:.0f} MB")


def build_homework():
    """Return a lesson with four questions, three tasks and three generated problems."""
    step = '[[step]]\nscene = {{ network = "{}", input = "{}", size = "16" }}\n{}\n'.format
    questions = [f'ask = "?"\nanswer = "{query}"' for query in ("width 1", "parameters") * 2]
    task = 'task = "Pad."\ngoal = "width 1 = 16"'
    steps = [step(f"conv {n} | relu", "coffee", text) for n, text in enumerate(questions, 2)]
    steps += [step(f"conv {n} | relu | dense 4", "camera", task) for n in (2, 4, 8)]
    steps += [f'[[step]]\nproblem = "{topic}"\n' for topic in ("cell", "size", "residual")]
    return "hints = false\nshow_me = false\n" + "".join(steps)


def write_submissions(count):
    Path("week.toml").write_text(build_homework())
    Path("in").mkdir()
    rng = random.Random(0)
    for number in range(count):
        os.environ["XDG_STATE_HOME"] = str(Path(f"student-{number}").absolute())
        app = AppDriver.start_lesson("week.toml")
        for step in app.controller.navigator.panel.lesson.steps:
            if step.task:
                app.type(f"{rng.random():.2f}").press(rng.choice(["e p enter", "e s enter"]))
            for _attempt in range(0 if step.task else 2):
                app.type("2x2x2" if step.problem == "residual" else str(rng.randint(10, 16)))
            app.press("n")
        AppDriver.close_all()
        with redirect_stdout(None), redirect_stderr(io.StringIO()):
            main(["hand-in", "week.toml", "--name", f"学生 {number}", "--out", f"in/{number}.json"])


def benchmark_grading():
    write_submissions(300)
    command = [*APP, "report", "week.toml", "in", "--out", "grades.csv", "--force"]
    seconds, megabytes = min(measure_process(command)[:2] for _ in range(3))
    graded_count = len(Path("grades.csv").read_text("utf-8").splitlines()) - 1
    print(f"{graded_count} submissions of ten steps: {seconds:.1f} s, {megabytes:.0f} MB")


def benchmark_memory_growth():
    """Measure RSS after two rounds of 7,200 edits. Growth in the second round is a leak."""
    for scene, keys in (("lecture", ""), ("photo", ""), ("mnist-cnn", "v")):
        app = AppDriver(scene).press(keys)
        rng = random.Random(0)
        start = psutil.Process().memory_info().rss / 1e6
        resident = []
        for _round in range(2):
            app.workspace.open_document(app.workspace.document)  # clears the undo history
            for _ in range(7200):
                for key in (rng.choice("hjkl"), *f"{rng.random():.3f}", "enter"):
                    app.controller.handle_key(key)
                app.draw()
            resident.append(psutil.Process().memory_info().rss / 1e6)
        first_round, second_round = resident
        print(
            f"{scene}: {start:.1f} MB, {first_round:.1f} after 7,200 edits, "
            f"{second_round:.1f} after 14,400"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        sections = {
            "ssh": benchmark_ssh_latency,
            "students": benchmark_concurrent_students,
            "followers": benchmark_followers,
            "grading": benchmark_grading,
            "memory-growth": benchmark_memory_growth,
        }
        for section in sys.argv[1:] or sections:
            os.environ["XDG_STATE_HOME"] = directory
            sections[section]()
