"""`npulink certs`, judged by the openssl command, and the daemon's check of its TLS files."""

import json
import os

import pytest
from npulink_testing import BUILD, SOURCE, run
from trust_rig import Site, certs, issue

EXAMPLE = SOURCE / "config/examples/two_on_loopback.json"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_valid(ca, folder, ip):
    return all(run("openssl", "verify", "-x509_strict", "-CAfile", ca / "ca.pem", "-purpose",
                   purpose, "-verify_ip", ip, folder / "cert.pem").returncode == 0
               for purpose in ("sslserver", "sslclient"))


def test_each_node_of_a_file_gets_a_certificate_for_itself_alone(tmp_path):
    assert certs("--config", EXAMPLE, "--out", tmp_path).returncode == 0
    assert is_valid(tmp_path, tmp_path / "127.0.0.1", "127.0.0.1")
    assert is_valid(tmp_path, tmp_path / "127.0.0.2", "127.0.0.2")
    assert not is_valid(tmp_path, tmp_path / "127.0.0.1", "127.0.0.2")
    keys = [path for path, text in contents(tmp_path).items() if b"PRIVATE KEY" in text]
    assert [key.stat().st_mode & 0o777 for key in keys] == [0o600] * 3
    assert len({key.read_bytes() for key in keys}) == 3


def test_a_node_is_added_and_nothing_is_overwritten(tmp_path):
    certs("--hosts", "192.0.2.1", "--out", tmp_path)
    before = contents(tmp_path)
    added = certs("--hosts", "192.0.2.1,2001:db8::1", "--out", tmp_path, "--days", "2", "--json")
    assert [(row["for"], row["new"]) for row in json.loads(added.stdout)] == [
        ("CA", False), ("192.0.2.1", False), ("2001:db8::1", True)]
    assert before.items() < contents(tmp_path).items()
    assert is_valid(tmp_path, tmp_path / "2001:db8::1", "2001:db8::1")
    assert [run("openssl", "x509", "-in", tmp_path / "2001:db8::1/cert.pem", "-checkend",
                str(days * 86400)).returncode for days in (1, 3)] == [0, 1]


@pytest.mark.parametrize("lost", ["ca.key", "ca.pem", "192.0.2.1/cert.pem"])
def test_a_folder_that_has_lost_a_file_is_left_alone(tmp_path, lost):
    certs("--hosts", "192.0.2.1", "--out", tmp_path)
    (tmp_path / lost).unlink()
    before = contents(tmp_path)
    refused = certs("--hosts", "192.0.2.1", "--out", tmp_path)
    assert refused.returncode == 2 and lost.split("/")[0] in refused.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("arguments, named", [
    ((), "--hosts"), (("--hosts", "node_a"), "node_a"), (("--hosts", "0.0.0.0"), "0.0.0.0"),
    (("--hosts", "192.0.2.1", "--days", "0"), "--days"), (("--config", "absent.json"), "absent"),
    (("--hosts", "192.0.2.1", "--config", EXAMPLE), "either")])
def test_bad_input_writes_nothing(tmp_path, arguments, named):
    refused = certs("--out", tmp_path / "out", *arguments)
    assert refused.returncode == 2 and named in refused.stderr
    assert not (tmp_path / "out").exists()


def test_the_daemon_refuses_bad_files_by_name(tmp_path):
    with Site(tmp_path) as site:
        own, other, foreign = site.tls(0), site.tls(1), site.tls(0, "foreign")
        os.mkfifo(tmp_path / "pipe")
        run("openssl", "pkey", "-in", own / "key.pem", "-aes128", "-passout", "pass:word", "-out",
            tmp_path / "locked.pem")
        for flag, path, fault in [
                ("--tls-ca", tmp_path / "absent", "No such file"),
                ("--tls-ca", own / "key.pem", "no usable CA certificate"),
                ("--tls-ca", foreign / "ca.pem", "is not from the CA"),
                ("--tls-cert", tmp_path / "pipe", "not a regular file"),
                ("--tls-cert", own / "key.pem", "no usable certificate"),
                ("--tls-cert", issue(own, "2001", "2002"), "expired at 2002-01-01"),
                ("--tls-cert", issue(own, "2201", "2202"), "not valid before 2201-01-01"),
                ("--tls-key", other / "key.pem", "is not the key of"),
                ("--tls-key", tmp_path / "locked.pem", "no usable unencrypted key"),
                ("--tls-dir", other, "lacks IP:127.0.0.1")]:
            flags = (flag, path) if flag == "--tls-dir" else ("--tls-dir", own, flag, path)
            refused = run(BUILD / "bin/npulinkd", "--socket", tmp_path / "socket",
                          *site.flags(0), *flags)
            assert refused.returncode == 2
            assert str(path) in refused.stderr and fault in refused.stderr
    refused = run(BUILD / "bin/npulinkd", "--socket", tmp_path / "socket", "--tls-ca",
                  own / "ca.pem")
    assert refused.returncode == 2 and "also needs --tls-cert" in refused.stderr


@pytest.mark.parametrize("mode, warns", [(0o600, False), (0o640, True), (0o644, True)])
def test_a_key_that_others_may_read_gets_a_warning(tmp_path, capfd, mode, warns):
    with Site(tmp_path) as site:
        own = site.tls(0)
        (own / "key.pem").chmod(mode)
        site.start(0, "--tls-ca", own / "ca.pem", "--tls-cert", own / "cert.pem", "--tls-key",
                   own / "key.pem")
    assert (f"may read the key {own}/key.pem" in capfd.readouterr().err) == warns
