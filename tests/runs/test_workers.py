"""A real local Ray, on loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from interp.errors import InputError
from interp.store.shards import Store
from tests.runs.passes import assert_same_to_rounding, both_turns

pytest.importorskip("ray")


def ray_processes():
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found.append((process, " ".join(process.cmdline()), process.net_connections()))
        except psutil.NoSuchProcess:
            continue
    return found


def is_loopback(host):
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


@pytest.mark.slow
def test_two_workers_that_are_killed_equal_a_single_process(config, tmp_path, monkeypatch, capsys):
    single = both_turns(config, out=tmp_path / "single")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    monkeypatch.setattr("interp.store.cache.PassCache.subject", None)
    # A machine this slow gets many jobs of several shards, so work is left whenever workers die.
    monkeypatch.setattr("interp.store.budget.CPU_FLOPS", 2e6)
    seen, stored = [], []
    add = Store.add

    def kill_the_workers_once(store, packed):
        add(store, packed)
        stored.extend(packed.keys)
        if store.folder.name == "trials" and not seen:
            seen.extend(ray_processes())
            for process, command, _ in seen:
                if command.strip().startswith("ray::Worker"):
                    process.kill()

    monkeypatch.setattr(Store, "add", kill_the_workers_once)
    assert_same_to_rounding(both_turns(config, workers=2), single)
    assert "A worker died. Another takes its place.\nIts unfinished" in capsys.readouterr().err
    assert len(stored) == len(set(stored)) == 280

    assert not [command for _, command, _ in seen if "dashboard/dashboard.py" in command]
    links = [link for *_, links in seen for link in links]
    hosts = {end.ip for link in links for end in (link.laddr, link.raddr) if end}
    assert hosts and all(map(is_loopback, hosts))


def test_an_address_where_nothing_listens_is_refused_at_once(config):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", "no-port"):
            with pytest.raises(InputError, match="Cannot reach Ray"):
                both_turns(config, ray_address=address)


@pytest.mark.slow
def test_a_fresh_account_is_told_how_to_make_rays_token(config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as head:
        command = [
            sys.executable,
            "-m",
            "interp",
            "layers",
            "--model",
            config.model,
            "--device",
            "cpu",
        ]
        command += ["--out", config.out, "--ray-address", f"127.0.0.1:{head.getsockname()[1]}"]
        env = {**os.environ, "HOME": str(tmp_path)}
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 2 and "ray get-auth-token --generate" in ended.stderr


def test_each_worker_gets_a_gpu_where_there_are_any(config):
    from interp.store.workers import gpus_a_worker

    config = replace(config, workers=2, device="auto")
    assert gpus_a_worker(config, {"CPU": 8.0}) == 0
    assert gpus_a_worker(config, {"CPU": 8.0, "GPU": 2.0}) == 1
    assert gpus_a_worker(replace(config, device="cpu"), {"CPU": 8.0, "GPU": 1.0}) == 0
    with pytest.raises(InputError, match="each needs a GPU, but Ray has 1"):
        gpus_a_worker(config, {"CPU": 8.0, "GPU": 1.0})


def test_nothing_needs_ray_until_workers_are_asked_for(config, monkeypatch):
    for name in ("ray", "interp.store.workers", "interp.store.cluster"):
        monkeypatch.setitem(sys.modules, name, None)
    assert both_turns(config)["trials"]
    with pytest.raises(InputError, match=r"pip install .*\[ray\]"):
        both_turns(config, workers=2)
