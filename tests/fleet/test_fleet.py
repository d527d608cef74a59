"""Real Dask schedulers and workers, on loopback and in network namespaces."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
from unittest import mock

import pytest

import needs
from fleets import (
    GRID,
    RUN,
    Fleet,
    Network,
    count_repeats,
    create_gpu_project,
    kill_process,
    list_processes,
    make_uuid,
    read_events,
    read_results,
    wait_until,
)
from projects import ROOT, Project, create_project, get_verdicts


@pytest.fixture(autouse=True)
def dask():
    return needs.require_dask()


def build_expected_values(commits, cases):
    return {(commit, f"track_it{n}"): commit for commit in range(commits) for n in range(cases)}


def read_values(project):
    return {key: result["value"] for key, result in read_results(project).items()}


@pytest.mark.root
def test_a_run_survives_a_killed_worker_a_partition_and_a_killed_client(tmp_path, fake_gpu):
    from slipstream.commands.certificates import write_certificates

    needs.require_root()
    project = create_gpu_project(
        tmp_path, fake_gpu, [1, 1, 1], GRID.format(0.1, 6), 9, worker_timeout=5
    )
    for name in ("keys", "others"):
        write_certificates(tmp_path / name, days=1)
    keys = ["--certificates", str(tmp_path / "keys")]
    with Network() as network, Fleet(project) as fleet:
        hub, *_, last = map(network.add_host, ["head", "laptop", "w0", "w1", "w2"])
        scheduler = fleet.start_scheduler(
            *keys, listen=hub, prefix=network.get_command_prefix("head")
        )
        workers = [
            fleet.start_worker(
                f"w{n}",
                n,
                arguments=keys,
                ready_text="",
                prefix=network.get_command_prefix(f"w{n}", project.path),
            )
            for n in range(3)
        ]

        def build_client_command(*arguments, address=fleet.address):
            return *network.get_command_prefix("laptop"), *project.build_command(
                *RUN, "--scheduler", address, *arguments
            )

        def wait_for_calls(additional_count, gpu=None):
            def count_calls():
                return sum(gpu in (None, call["gpu"]) for call in read_events(project))

            before = count_calls()
            wait_until(lambda: count_calls() >= before + additional_count)

        run = project.start_process(*build_client_command(*keys, "--workers", "3"))
        wait_for_calls(3, make_uuid(0))
        kill_process(workers[0])
        wait_for_calls(1, make_uuid(1))
        network.disconnect("w1")
        warnings = ""
        while f"{make_uuid(1)} is gone" not in warnings:
            warnings += run.stderr.readline() or pytest.fail(warnings)
        network.reconnect("w1")
        wait_for_calls(3)
        kill_process(run)
        assert f"{make_uuid(0)} is gone" in warnings
        assert len(read_values(project)) < 9 * 6

        fleet.start_worker(
            "w0", 0, arguments=keys, prefix=network.get_command_prefix("w0", project.path)
        )
        project.run_command(*build_client_command(*keys))
        assert read_values(project) == build_expected_values(9, 6)
        assert (
            count_repeats(project) <= 4
        )  # in flight: one at each worker loss, two at the client's

        # Untrusted clients, which call Dask directly so that only TLS can stop them.
        untrusted_client = f"""if True:
            import asyncio, distributed, ssl, sys
            async def call(address, certificate):
                context = ssl.create_default_context(cafile="{tmp_path}/keys/authority.pem")
                context.check_hostname = False
                if certificate:
                    context.load_cert_chain(certificate)
                own = {{"ssl_context": context}}
                try:
                    async with distributed.rpc(address, connection_args=own, timeout=1) as peer:
                        return (await peer.identity())["id"] and "served"
                except OSError:
                    return "refused"
            async def call_all():
                print(*await asyncio.gather(*map(call, sys.argv[1::2], sys.argv[2::2])))
            asyncio.run(call_all())
        """
        ports = subprocess.check_output(
            [*network.get_command_prefix("w2"), "ss", "-Hltn"], text=True
        )
        (port,) = set(re.findall(r":(\d+) ", ports))
        attempts = [
            (fleet.address, f"{tmp_path}/keys/client.pem", "served"),
            (fleet.address, "", "refused"),
            (fleet.address, f"{tmp_path}/others/client.pem", "refused"),
            (fleet.address.replace("tls", "tcp"), "", "refused"),
            (f"tls://{last}:{port}", "", "refused"),
        ]
        calls = [word for attempt in attempts for word in attempt[:2]]
        done = project.run_command(
            *network.get_command_prefix("laptop"), sys.executable, "-c", untrusted_client, *calls
        )
        assert done.stdout.split() == [attempt[2] for attempt in attempts]
        assert (
            "needs --certificates" in project.run_command(*build_client_command(), status=2).stderr
        )
        assert (
            "TLS failed"
            in project.run_command(
                *build_client_command("--certificates", tmp_path / "others"), status=2
            ).stderr
        )
        ports = subprocess.check_output(
            [*network.get_command_prefix("head"), "ss", "-Hltn"], text=True
        )
        assert re.findall(r"LISTEN\s+\d+\s+\d+\s+(\S+)", ports) == [f"{hub}:8786"]
        assert "Traceback" not in scheduler.log() + workers[1].log() + workers[2].log()


def test_a_hung_worker_and_a_lost_scheduler_lose_no_results(tmp_path, fake_gpu):
    project = create_gpu_project(
        tmp_path, fake_gpu, [1, 1], GRID.format(0.1, 4), 6, worker_timeout=4
    )
    with Fleet(project) as fleet:
        scheduler = fleet.start_scheduler()
        hung, _ = fleet.start_worker("a", 0, ready_text=""), fleet.start_worker("b", 1)
        command = [*RUN, "--scheduler", fleet.address]
        run = project.start_process(*project.build_command(*command, "--workers", "2"))
        wait_until(lambda: len(list_result_files(project)) > 1)
        hung.send_signal(signal.SIGSTOP)
        assert any("is gone" in line for line in run.stderr)
        kill_process(scheduler)
        assert "No worker of" in run.communicate()[0]
        assert run.returncode == 3
        fleet.start_scheduler(listen=fleet.address)
        project.run_slipstream(*command)
    assert read_values(project) == build_expected_values(6, 4)
    assert count_repeats(project) <= 2


def test_a_host_that_cannot_build_fails_no_commit(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], GRID.format(0, 4), 3)
    project.configure(build_command=["sh -c 'test $LACKS != $ASV_COMMIT'"])
    with Fleet(project) as fleet:
        fleet.start_scheduler()
        fleet.start_worker("a", 0, ready_text="", LACKS=project.run_git("rev-parse", "v0"))
        fleet.start_worker("b", 1, LACKS="nothing")
        done = project.run_slipstream(*RUN, "--scheduler", fleet.address, "--workers", "2")
    assert "though others can" in done.stderr
    assert read_values(project) == build_expected_values(3, 4)


def list_result_files(project):
    return list(project.path.glob("results/*/*-*.json"))


def test_compare_interrupt_and_unsuitable_workers(tmp_path, fake_gpu):
    suite = GRID.format(50, 2) + "def time_it(n): device.launch_kernel(0.01 + 0.001 * n * code.N)\n"
    project = create_gpu_project(
        tmp_path, fake_gpu, ["1a", "1.1a", "1b"], suite + "params = [0, 1]", 2
    )
    with Fleet(project) as fleet:
        fleet.start_scheduler()
        worker = fleet.start_worker("host")
        fleet_options = ["--scheduler", fleet.address, "--workers", "3"]
        report = project.run_report(
            "compare", "v0", "v1", "-b", "time_it", *fleet_options, status=1
        )
        assert get_verdicts(report) == {"time_it(0)": "unchanged", "time_it(1)": "regressed"}
        assert {case["measured_on"] for case in report["cases"].values()} == {
            make_uuid(0),
            make_uuid(1),
        }
        assert report["machine"].endswith("gpua")

        services = len(list_processes(project))
        run = project.start_process(*project.build_command(*RUN, "-b", "track_it", *fleet_options))
        wait_until(lambda: read_events(project))
        run.send_signal(signal.SIGINT)
        assert (run.communicate()[1], run.returncode) == ("Interrupted.\n", 130)
        assert len(list_processes(project)) == services == 2

        other = [*RUN, "--scheduler", fleet.address]
        failed = project.run_slipstream(*other, "-E", "existing:/no/python", status=2)
        assert "no such Python" in failed.stderr
        project.write_files({"results/lab/machine.json": '{"machine": "lab", "gpu": "Other"}'})
        assert (
            "can take the job: it has only"
            in project.run_slipstream(*other, "--workers", "3", "-m", "lab", status=3).stderr
        )
        worker.terminate()
        assert (worker.wait(), len(list_processes(project))) == (0, 1)


def test_an_existing_cluster_builds_what_it_is_sent(tmp_path, dask, monkeypatch):
    """Tags, history, submodules, data files and build scripts are all sent."""
    library = create_project(tmp_path / "library", "")
    library.commit({"factor": "7"})
    suite = """
    import os, pathlib
    def track_it():
        built = pathlib.Path(os.environ["ASV_BUILD_DIR"])
        assert str(built).startswith(os.environ["SLIPSTREAM_WORKER_DIR"])
        assert "OMP_NUM_THREADS" not in os.environ and "PYTHONHASHSEED" not in os.environ
        assert os.environ["POOL"] == "None"
        here = pathlib.Path(__file__).parent
        parts = [built / "count", built / "lib/factor", here / "data.txt", here / "../extra/n"]
        return int("".join(part.read_text().strip() for part in parts))
    """
    project = Project(
        tmp_path,
        suite,
        build_command=["sh '{conf_dir}/build.sh'"],
        install_command=[],
        slipstream={"ship": ["extra"]},
    )
    project.run_git(
        "-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "lib"
    )
    project.commit({"filler": "0"})
    project.run_git("tag", "-a", "-m", "First", "v1")
    commits = [project.commit({"filler": str(n)}) for n in (1, 2)]
    library.path.rename(tmp_path / "gone")
    project.write_files(
        {
            "build.sh": "git describe | cut -d- -f2 > count",
            "benchmarks/data.txt": "8",
            "extra/n": "9",
        }
    )
    monkeypatch.setenv("SLIPSTREAM_WORKER_DIR", str(tmp_path / "worker"))
    (project.path / "extra/large").write_bytes(bytes(3_000_000))
    for name in ("OMP_NUM_THREADS", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("POOL", "None")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    # The nanny sets variables in this process too.
    with mock.patch.dict("os.environ"), dask.LocalCluster(**options, host="127.0.0.1") as cluster:
        project.run("v1..main", "--scheduler", cluster.scheduler_address)
        project.run_git("tag", "-d", "v1")
        project.run_git("tag", "-a", "-m", "Moved", "v1/again")
        commits.append(project.commit({"filler": "3"}))
        project.run("--scheduler", cluster.scheduler_address)
    assert [project.read_values(commit)["suite.track_it"] for commit in commits] == [
        1789,
        2789,
        1789,
    ]
    assert not list(project.path.glob("env/slipstream/*/builds"))


@pytest.mark.root
def test_the_dashboard_needs_a_certificate_beyond_loopback(tmp_path, fake_gpu):
    needs.require_root()
    project = create_gpu_project(tmp_path, fake_gpu, [1], "", 1)
    project.run_slipstream("certificates", keys := tmp_path / "keys")
    assert {path.stat().st_mode & 0o777 for path in keys.iterdir()} == {0o600}
    http_client = f"""if True:
        import http.client, ssl, sys
        for own in ("{keys}/client.pem", None, "plain"):
            context = ssl.create_default_context(cafile="{keys}/authority.pem")
            context.check_hostname = False
            if own and own != "plain":
                context.load_cert_chain(own)
            page = http.client.HTTPSConnection(sys.argv[1], 8787, context=context)
            page = http.client.HTTPConnection(sys.argv[1], 8787) if own == "plain" else page
            try:
                page.request("GET", "/health")
                print(page.getresponse().status)
            except OSError:
                print("refused")
    """
    with Network() as network, Fleet(project) as fleet:
        hub, _ = network.add_host("head"), network.add_host("laptop")
        fleet.start_scheduler(
            "--certificates",
            keys,
            "--dashboard",
            hub,
            listen=hub,
            prefix=network.get_command_prefix("head"),
        )
        done = project.run_command(
            *network.get_command_prefix("laptop"), sys.executable, "-c", http_client, hub
        )
    assert done.stdout.split() == ["200", "refused", "refused"]


def test_nothing_is_opened_or_called_beyond_loopback_without_tls(tmp_path):
    from slipstream.commands.services import run_scheduler, run_workers
    from slipstream.common.errors import InputError
    from slipstream.fleet.security import check_reachable, load_security, normalize_address

    for address in (
        "0.0.0.0",
        ":8786",
        "tcp://192.0.2.1:1",
        "[::]:1",
        "localhost.example",
        "127.1",
    ):
        with pytest.raises(InputError, match="beyond loopback"):
            load_security("client", normalize_address(address, None), None)
    for address in ("ws://127.0.0.1:1", "127.0.0.1:x", "127.0.0.1@192.0.2.1", "[::1"):
        with pytest.raises(InputError, match="is not an address"):
            normalize_address(address, None)
    with pytest.raises(InputError, match="must be tls://"):
        load_security("client", "tcp://192.0.2.1:1", tmp_path)
    with pytest.raises(InputError, match=r"authority\.pem: is missing"):
        load_security("client", "tls://192.0.2.1:1", tmp_path)
    with pytest.raises(InputError, match="--dashboard :1: is beyond"):
        run_scheduler("tcp://127.0.0.1:0", ":1", None)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent_server,
        pytest.raises(OSError, match="no scheduler"),
    ):
        address = f"tcp://127.0.0.1:{silent_server.getsockname()[1]}"
        asyncio.run(check_reachable(address, load_security("client", address, None), "client", 0.1))
    with pytest.raises(InputError, match="--listen :1: is beyond"):
        run_workers("tcp://127.0.0.1:1", [], ":1", None)


def test_certificates_are_never_overwritten(tmp_path):
    project = create_project(tmp_path, "")
    project.run_slipstream("certificates", "keys")
    before = (project.path / "keys/client.pem").read_bytes()
    assert (
        "nothing is overwritten" in project.run_slipstream("certificates", "keys", status=2).stderr
    )
    assert (project.path / "keys/client.pem").read_bytes() == before
    assert not project.run_git("status", "--porcelain")


def test_a_killed_client_stops_its_benchmark_and_releases_its_tasks(tmp_path, fake_gpu, dask):
    project = create_gpu_project(tmp_path, fake_gpu, [1], GRID.format("50 * (code.N == 1)", 1), 3)
    with Fleet(project) as fleet:
        fleet.start_scheduler()
        fleet.start_worker("host")
        run = project.start_process(*project.build_command(*RUN, "--scheduler", fleet.address))
        wait_until(lambda: len(read_events(project)) == 3)
        with dask.Client(fleet.address) as client:

            def list_running_resources(dask_scheduler):
                tasks = dask_scheduler.tasks.values()
                return [t.resource_restrictions for t in tasks if t.state == "processing"]

            assert client.run_on_scheduler(list_running_resources) == [{make_uuid(0): 1}]
            kill_process(run)
            wait_until(lambda: len(list_processes(project)) == 2, timeout_seconds=20)
            assert not client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    assert len(read_values(project)) == 2
