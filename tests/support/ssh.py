"""A private OpenSSH server on loopback, and a relay that adds latency and limits bandwidth."""

import os
import queue
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH')}:/usr/sbin")


class SshdStartupError(Exception):
    pass


def build_app_command(home, *arguments):
    variables = [f"XDG_STATE_HOME={home / 'state'}", "LANG=C.UTF-8"]
    return shlex.join(["env", *variables, sys.executable, "-m", "convscope.tui", *arguments])


@contextmanager
def run_server(home):
    """Start sshd with new keys in the directory `home`, and yield its port."""
    for name in ("host", "user"):
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / name]
        subprocess.run(keygen, check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (home / "known").write_text(f"ours {(home / 'host.pub').read_text()}")
    (home / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    )
    command = [SSHD, "-D", "-e", "-f", home / "config"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as sshd:
        try:
            if b"listening" not in (first_line := sshd.stderr.readline()):
                raise SshdStartupError(first_line)
            yield port
        finally:
            sshd.terminate()


def build_client_command(home, port):
    options = ["HostKeyAlias=ours", f"UserKnownHostsFile={home / 'known'}", "BatchMode=yes"]
    flags = [word for option in options for word in ("-o", option)]
    return [
        "ssh",
        "-F",
        "none",
        "-t",
        "-p",
        str(port),
        "-i",
        str(home / "user"),
        *flags,
        "127.0.0.1",
    ]


def _forward_throttled(source, sink, bytes_per_second, delay):
    """Forward `source` to `sink` through an unbounded queue, like a link with a large buffer."""
    packets = queue.SimpleQueue()

    def deliver():
        with suppress(OSError):
            while packet := packets.get():
                time.sleep(max(packet[0] - time.monotonic(), 0))
                sink.sendall(packet[1])
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    link_free_time = 0.0
    with suppress(OSError):
        while data := source.recv(1400):
            link_free_time = max(link_free_time, time.monotonic()) + len(data) / bytes_per_second
            packets.put((link_free_time + delay, data))
    packets.put(None)


@contextmanager
def run_relay(port, bits_per_second=256_000, round_trip=0.15):
    """Yield a loopback port that forwards to `port` with the given bandwidth and round trip."""

    def serve():
        with suppress(OSError):
            while True:
                client_socket = listener.accept()[0]
                server_socket = socket.create_connection(("127.0.0.1", port))
                for source, sink in (
                    (client_socket, server_socket),
                    (server_socket, client_socket),
                ):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = (source, sink, bits_per_second / 8, round_trip / 2)
                    threading.Thread(target=_forward_throttled, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
