"""`npulink handovers`, and the outcomes that both ends of a hand-over count and log."""

import json
import os
import re

import npulink
import pytest
from metrics_rig import (  # noqa: F401
    free_address_fixture, linked, logged, nodes_fixture, total, two_nodes)
from npulink_testing import BUILD, Child, eventually, run
from python_rig import LAYOUT, NAME, random_tensors

_held: list = []


def shown(daemon, *arguments):
    finished = run(BUILD / "bin/npulink", "handovers", *arguments, daemon=daemon)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def listed(daemon, *arguments):
    return json.loads(shown(daemon, "--json", *arguments))


def outcomes(daemon, key):
    return [one["outcome"] for one in listed(daemon, key) if one["role"] != "peer claim"]


def offer_private_memory(key):
    endpoint = npulink.Endpoint(NAME)
    _held.append(endpoint.offer(key, endpoint.register(list(random_tensors(0)), LAYOUT), [1]))
    _held.append(endpoint)


def test_keys_that_differ_by_a_suffix_are_seen_counted_and_logged(free_address, capfd):
    with two_nodes(free_address) as nodes, linked(nodes) as pair:
        offer, claim = pair.offer("cmpl-7", (1, 2, 3, 6)), pair.claim("cmpl-7-0", timeout=100)
        assert eventually(lambda: len(listed(nodes[0], "cmpl-7")) == 2)
        own, early = sorted(listed(nodes[0]), key=lambda one: one["role"])
        assert (own["key"], own["pid"], own["outcome"]) == ("cmpl-7", os.getpid(), "")
        assert own["caches"] == [{"id": pair.source.id, "block_count": 4, "blocks": [1, 2, 3, 6]}]
        assert (early["key"], early["role"]) == ("cmpl-7-0", "peer claim")
        assert "waits for a claim; cache 1: 1-3, 6\n" in shown(nodes[0], "cmpl-7")
        [waiting] = listed(nodes[1])
        assert re.fullmatch(r"waits for rank 0, cluster \d+, with no offer under that key",
                            waiting["detail"])
        offer.cancel()
        claim.cancel()

        work = [pair.offer(f"r{i}", lease=.2) for i in range(200)]
        work += [pair.claim(f"r{i}-0", timeout=.2) for i in range(200)]
        assert all(one.poll(30) and one.outcome == npulink.Outcome.EXPIRED for one in work)
        for node, role in (0, "offer"), (1, "claim"):
            assert [total(nodes[node].metrics, "hand_overs_total", role=role, outcome=outcome)
                    for outcome in ("done", "expired", "cancelled")] == [0, 200, 1]
            assert len(listed(nodes[node], "--failed")) == 201
            assert "and 191 more" in shown(nodes[node])
            assert logged(rf"{role} 'r\d+(?:-0)?' of user \d+, session \d+, ended as expired")
        assert "201 failed" in run(BUILD / "bin/npulink", "top", daemon=nodes[0]).stdout
        assert eventually(lambda: len(logged(r"left out \d+ more failed hand-overs")) == 2)


def test_the_awaited_layer_and_added_blocks_are_shown(nodes):
    with linked(nodes) as pair:
        offer = pair.offer(blocks=[1], ready_layers=1, growing=True)
        claim = pair.claim()
        assert eventually(lambda: "with 1 of 2 layers ready" in shown(nodes[1]))
        assert listed(nodes[0])[0]["detail"] == (
            "rank 0 is claiming; 0 of 1 claims done, with 1 of 2 layers ready")
        offer.extend([2])
        offer.finish(b"")
        claim.wait()
        assert offer.wait() == npulink.Outcome.DONE and pair.has_only()
        for node, blocks in (0, [1, 2]), (1, [5, 0]):
            [ended] = listed(nodes[node])
            assert (ended["outcome"], ended["caches"][0]["blocks"]) == ("done", blocks)
            assert total(nodes[node].metrics, "hand_over_duration_seconds_count") == 1
            assert listed(nodes[node], "--failed") == listed(nodes[node], "other") == []


@pytest.mark.parametrize("lease, timeout, blocks, outcome", [
    (100, .3, (5, 0), "expired"), (.3, 100, (5, 0), "expired"), (100, 100, (5,), "refused"),
    (100, 100, (5, 0), "cancelled")])
def test_both_ends_record_the_cause(nodes, lease, timeout, blocks, outcome):
    with linked(nodes) as pair:
        offer = pair.offer(ready_layers=0, lease=lease)
        claim = pair.claim(blocks=blocks, timeout=timeout)
        if outcome == "cancelled":
            assert eventually(lambda: "is claiming" in shown(nodes[0]))
            claim.cancel()
        assert offer.poll(30) and claim.poll(30)
        assert outcomes(nodes[0], "key") == outcomes(nodes[1], "key") == [outcome]


def test_a_time_out_in_mid_transfer_is_no_cancel_at_either_end(nodes):
    with Child(nodes[0]) as prefill, npulink.Endpoint(socket=nodes[1].socket) as decode:
        prefill.call(offer_private_memory, "key")
        peer, cache = decode.link(NAME), decode.allocate_cache(LAYOUT, 1)
        prefill.freeze()
        for work in (decode.claim("key", peer, cache, [0], timeout=.3),
                     decode.pull(peer, 1, [0], cache, [0], timeout=.3)):
            with pytest.raises(npulink.ExpiredError):
                work.wait()
        prefill.thaw()
        for node in 0, 1:
            assert eventually(lambda: outcomes(nodes[node], "key") == ["expired"])
            assert eventually(lambda: total(nodes[node].metrics, "transfer_failures_total") == 2)
            assert total(nodes[node].metrics, "transfer_failures_total", reason="timeout") == 2


def test_the_offers_of_a_process_that_dies_are_recorded(nodes):
    with Child(nodes[0]) as prefill:
        prefill.call(offer_private_memory, "key")
        assert outcomes(nodes[0], "key") == [""]
        prefill.kill()
    assert eventually(lambda: outcomes(nodes[0], "key") == ["cancelled"])
    assert "process has ended" in listed(nodes[0])[0]["detail"]


def test_keys_stay_text_and_fit_the_terminal(free_address, capfd):
    with two_nodes(free_address, "--log-level", "debug") as nodes, linked(nodes) as pair:
        key = "\x1b[2J\n" + "k" * 500
        offer = pair.offer(key)
        live = shown(nodes[0], "\x1b[2J")
        pair.claim(key).wait()
        offer.wait()
        for text in live, shown(nodes[0]):
            assert "\\x1b[2J\\x0a" in text and max(map(len, text.splitlines())) <= 80
        assert len(logged(r"debug: \w+ '\\x1b\[2J\\x0ak{500}' .* ended as done")) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_another_user_sees_no_key_and_no_count(nodes):
    os.chmod(os.path.dirname(nodes[0].socket), 0o755)
    os.chmod(nodes[0].socket, 0o666)
    with linked(nodes) as pair:
        pair.offer("ended").cancel()
        offer = pair.offer("live")
        # The build may lie in a folder that only root can enter.
        seen = run("setpriv", "--reuid", "61001", "--inh-caps", "+dac_read_search",
                   "--ambient-caps", "+dac_read_search", BUILD / "bin/npulink", "handovers",
                   daemon=nodes[0])
        assert seen.stdout.startswith("No live hand-overs.\n\n0 done and 0 failed"), seen.stderr
        assert [one["key"] for one in listed(nodes[0])] == ["live", "ended"]
        offer.cancel()
